"""From files, frames and images to encoded rows and prices."""
