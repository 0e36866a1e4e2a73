"""`rafa serve`: a form for one case, and routes for programs."""

import argparse
import re

from rafa_jax._src.apps.cli.models import opened, table_schema
from rafa_jax._src.apps.cli.options import given_rules
from rafa_jax._src.support.errors import InputError


def run(options: argparse.Namespace) -> None:
    try:
        from rafa_jax._src.apps.server.addresses import host_name
        from rafa_jax._src.apps.server.listening import Service, serve
    except ModuleNotFoundError as error:
        raise InputError(
            f"rafa serve needs {error.name}; install rafa-jax with its extra, as in '.[serve]'."
        ) from error
    if not 0 <= options.port < 2**16 or options.max_bytes < 1:
        raise InputError("--port must be from 0 to 65535, and --max_bytes 1 or more.")
    root_path = f"/{options.root_path.strip('/')}".rstrip("/")
    if not re.fullmatch(r"(/(?!\.+(/|$))[\w.~@:+-]+)*", root_path, re.ASCII):
        raise InputError(f"--root_path is {options.root_path!r}; give a path of plain letters and digits, like /rafa.")
    hosts = [host.strip() for text in options.allowed_hosts for host in text.split(",")]
    if strays := [host for host in hosts if not host_name(host)]:
        raise InputError(f"--allowed_hosts has {strays[0]!r}; give just the name, like rafa.example.org.")
    model = opened(options)
    service = Service(model, table_schema(model), given_rules(options))
    serve(service, options.host, options.port, options.max_bytes, root_path, hosts)
