"""What every layer needs: errors, checked settings, safe writes and process options."""
