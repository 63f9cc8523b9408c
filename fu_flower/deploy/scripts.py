"""The text of the scripts and configs for the SuperLink, the sites and the front.

The front is an nginx reverse proxy that keeps sites from Flower's control API.
"""

import shlex
import sysconfig

import tomli_w

from fu_flower.deploy.federation import LINK_NAME, LOOPBACK, Federation, as_ip
from fu_flower.runtime.environment import QUIET

FLEET_CALLS = (
    "activate-node",
    "deactivate-node",
    "send-node-heartbeat",
    "pull-messages",
    "push-messages",
    "get-run",
    "get-fab",
    "push-object",
    "pull-object",
    "confirm-message-received",
)
"""The calls that pass: all of Flower's Fleet API but `register-node` and `unregister-node`."""


def connection(federation: Federation) -> str:
    """Return Flower's config.toml, by which `fu` finds the SuperLink."""
    link = {
        "address": federation.link_address,
        "root-certificates": str(federation.server / "ca.crt"),
    }
    return tomli_w.dumps({"superlink": {"default": LINK_NAME, LINK_NAME: link}})


def environment(federation: Federation) -> str:
    """Return the shell file that an operator sources to point `fu` at the SuperLink."""
    return f"""\
# Source this file. `fu` and `flwr` then know this SuperLink as {LINK_NAME}.
export FLWR_HOME={shlex.quote(str(federation.connection))}
{_quiet_exports()}
"""


def start_superlink() -> str:
    """Return the script that runs the SuperLink."""
    return f"""\
{_head("Runs the SuperLink. Sites reach it through start-front.")}
{_server_path()}
mkdir -p -m 700 state
{_flower_home("state/flwr")}
exec fu-superlink "$PWD/.." "$@"
"""


def start_front() -> str:
    """Return the script that runs nginx in the foreground."""
    return f"""\
{_head("Runs nginx, which passes the sites' calls to the SuperLink and refuses all else.")}
{_server_path()}
PATH="$PATH:/usr/sbin"
command -v nginx >/dev/null || {{ echo "Install nginx 1.20 or later first." >&2; exit 1; }}
mkdir -p -m 700 state state/nginx
printf 'return 200 "%s";\\n' "$(fu --version)" >state/nginx/version.conf
awk '$1 == "nameserver" && $2 !~ /:/ {{ print "resolver", $2, "valid=2s ipv6=off;"; exit }}' \\
  /etc/resolv.conf >state/nginx/resolver.conf || true
exec nginx -e stderr -p "$PWD/" -c nginx.conf "$@"
"""


def start_site(federation: Federation) -> str:
    """Return the script that runs a SuperNode."""
    return f"""\
{_head("Runs the SuperNode that node.toml describes. It takes flower-supernode's arguments.")}
command -v fu-supernode >/dev/null ||
  {{ echo "Activate the Python environment that has fu-flower first." >&2; exit 1; }}
{_flower_home("flwr")}
exec fu-supernode --superlink {shlex.quote(federation.address)} --root-certificates ca.crt \\
  --auth-supernode-private-key site.key --node-config node.toml "$@"
"""


def node_config(site: str) -> str:
    """Return a site's node config, for the site to edit."""
    return f"""\
# This site's settings. Paths are relative to this folder. After a change, restart ./start.

# The id under which the server knows this site's key.
{tomli_w.dumps({"client": site})}
# A folder of images for each class, or a folder of idx, .mat or Parquet files.
data = "./data"

# Where this site keeps decoded images, features and models of its own.
state = "./state"

# "auto", "cpu" or "cuda".
device = "auto"

# The policy. No setting of the server widens it. Each reply is logged in state/sent.jsonl.

# Mask this site's part of every sum, so that the server learns only totals over sites.
secure-sums = true

# The fewest other sites in such a sum. Default: half of the approved peers, from 1 to 3.
# min-peers = 2

# The modules, between commas, that the server may name for a network or a method. With "*" the
# site runs any code that the server sends, and nothing in this file binds.
modules = ""

# May the server have this site's own update? FedEraser, KNOT and others need it, and so does
# training with no other site.
share-updates = false

# May it have this site's own accuracy? An audit needs that of a leaver, to measure forgetting.
share-figures = false

# The next three may leave in a "total", or also as this site's own (true), or never (false).

# The number of samples in each class. ZeroFU needs the site's own.
share-label-counts = "total"

# Sums of features by class, for closed-form training. A server that kept the totals from before
# and after a request could subtract them.
share-ridge = "total"

# For tables and text, a rough centre and spread of each column.
share-scales = "total"

# May the server keep the mean and spread of each class's images, for classes of five or more?
# ZeroFU's default recipe needs them, but they show what a typical image of a class looks like.
share-moments = false

# In an audit, may label counts and the scores and features of single samples go to the server?
share-scores = false

# May the server have a few mean styles of this site's images? FedSycle needs them.
share-styles = false
"""


def nginx_config(federation: Federation) -> str:
    """Return a whole nginx.conf, whose paths are relative to the server's folder."""
    listen = "\n        ".join(f"listen {address} ssl;" for address in _bindings(federation))
    link = federation.link_address
    if federation.link_host == LOOPBACK:
        upstream, target = f"upstream superlink {{ server {link}; keepalive 16; }}", "superlink"
    else:  # With a variable, nginx looks the name up again, as a container's address can change.
        upstream = f"include state/nginx/resolver.conf;\n    map 0 $link {{ default {link}; }}"
        target = "$link"
    calls = "\n        ".join(
        f"location = {path} {{ proxy_pass https://{target}{path}; }}"
        for path in (*(f"/v1/fleet/{call}" for call in FLEET_CALLS), "/health")
    )
    return f"""\
# Flower's control API shares the SuperLink's port. Only this front is public.
daemon off;
pid state/nginx/nginx.pid;
error_log stderr warn;
events {{ worker_connections 4096; }}

http {{
    access_log off;
    server_tokens off;

    # Flower sends a model of any size in parts of 5 MB, two at a time. A site that is over a limit
    # gets the status 503, and tries again.
    client_max_body_size 128m;
    client_body_timeout 60s;
    limit_req_zone $binary_remote_addr zone=calls:1m rate=1000r/s;
    limit_req_zone $binary_remote_addr zone=enrolments:1m rate=20r/s;
    limit_conn_zone $binary_remote_addr zone=connections:1m;
    limit_req zone=calls burst=1000 nodelay;
    limit_conn connections 256;

    # Models and updates stream through, so none is written to disk here.
    proxy_http_version 1.1;
    proxy_request_buffering off;
    proxy_buffering off;
    client_body_temp_path state/nginx/body;
    proxy_temp_path state/nginx/proxy;
    fastcgi_temp_path state/nginx/fastcgi;
    scgi_temp_path state/nginx/scgi;
    uwsgi_temp_path state/nginx/uwsgi;

    {upstream}
    proxy_set_header Connection "";
    proxy_connect_timeout 3s;
    proxy_read_timeout 300s;
    proxy_ssl_protocols TLSv1.3;
    proxy_ssl_verify on;
    proxy_ssl_name localhost;
    proxy_ssl_trusted_certificate ca.crt;

    server {{
        {listen}
        ssl_protocols TLSv1.3;
        ssl_certificate server.crt;
        ssl_certificate_key server.key;

        # Each path is matched whole and sent on as it is written here, however a site spelt it.
        {calls}
        location = /enrol {{
            client_max_body_size 4k;
            limit_req zone=enrolments burst=50 nodelay;
            proxy_pass https://{target}/enrol;
        }}
        location = /version {{ include state/nginx/version.conf; }}
        location / {{ return 403; }}

        # While the SuperLink is down, answer with a status after which a SuperNode tries again.
        error_page 502 504 = @down;
        location @down {{ return 503; }}
    }}
}}
"""


def _head(purpose: str) -> str:
    return f"""\
#!/bin/sh
# {purpose}
set -eu
CDPATH= cd -- "$(dirname -- "$0")"
{_quiet_exports()}"""


def _flower_home(folder: str) -> str:
    return f"""\
export FLWR_HOME="$PWD/{folder}"
rm -rf "$FLWR_HOME/apps"  # Flower would go on using an app that a crash left half unpacked."""


def _quiet_exports() -> str:
    switches = (f"export {name}={value}" for name, value in QUIET.items() if "RAY" not in name)
    return "\n".join(switches)


def _server_path() -> str:
    return f"""\
export PATH={shlex.quote(sysconfig.get_path("scripts"))}:"$PATH"
export NO_PROXY="127.0.0.1,${{NO_PROXY:-}}" no_proxy="127.0.0.1,${{no_proxy:-}}\""""


def _bindings(federation: Federation) -> list[str]:
    port = federation.port
    addresses = [address for address in map(as_ip, federation.hosts) if address]
    if federation.is_local:
        hosts = (f"[{address}]" if address.version == 6 else str(address) for address in addresses)
        return [f"{host}:{port}" for host in dict.fromkeys(["127.0.0.1", *hosts])]
    has_ipv6 = any(address.version == 6 for address in addresses)
    return [str(port), f"[::]:{port}"] if has_ipv6 else [str(port)]
