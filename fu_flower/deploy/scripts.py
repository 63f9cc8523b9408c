"""The text of the scripts and configs for the SuperLink, the sites and the front.

The front is an nginx reverse proxy that keeps sites from Flower's control API.
"""

import shlex
import sysconfig

import tomli_w

from fu_flower.deploy.federation import LINK_NAME, LOOPBACK, Federation, as_ip
from fu_flower.runtime.environment import QUIET

DATABASE = "state/superlink.db"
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
        "address": f"{federation.link_host}:{federation.link_port}",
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


def start_superlink(federation: Federation) -> str:
    """Return the script that runs the SuperLink, on loopback unless it has a `link_host`."""
    host = LOOPBACK if federation.link_host == LOOPBACK else "0.0.0.0"
    return f"""\
{_head("Runs the SuperLink. Sites reach it through start-front.")}
{_server_path()}
mkdir -p -m 700 state
{_flower_home("state/flwr")}
export FLWR_SUPEREXEC_TASK_POLL_INTERVAL=0.5
exec flower-superlink --host {host} --port {federation.link_port} \\
  --ssl-ca-certfile ca.crt --ssl-certfile server.crt --ssl-keyfile server.key \\
  --enable-supernode-auth --database {DATABASE} \\
  --disable-runtime-dependency-installation "$@"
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


def register_sites() -> str:
    """Return the script that registers each public key under its site's id, and notes its node."""
    return f"""\
{_head("Tells the running SuperLink each site's key and name. It is safe to repeat.")}
{_server_path()}
export FLWR_HOME="$PWD/../connection"
for key in keys/*.pub; do
  site=${{key#keys/}}
  site=${{site%.pub}}
  reply=$(flwr supernode register "$key" {LINK_NAME} --name="$site" --format json 2>&1) || true
  case $reply in
    *'"success": true'*)
       printf '%s\\n' "${{reply##*node-id}}" | tr -cd 0-9 >"keys/$site.node"
       printf '%s: registered\\n' "$site" ;;
    *'already in use'*) printf '%s: known already\\n' "$site" ;;
    *) printf '%s: not registered. Does start-superlink run?\\n%s\\n' "$site" "$reply" >&2
       exit 1 ;;
  esac
done
"""


def start_site(federation: Federation) -> str:
    """Return the script that runs a SuperNode. Its own loopback port is in the file `port`."""
    return f"""\
{_head("Runs the SuperNode that node.toml describes. It takes flower-supernode's arguments.")}
command -v fu-supernode >/dev/null ||
  {{ echo "Activate the Python environment that has fu-flower first." >&2; exit 1; }}
{_flower_home("flwr")}
exec fu-supernode --superlink {shlex.quote(federation.address)} --root-certificates ca.crt \\
  --auth-supernode-private-key site.key --node-config node.toml --port "$(cat port)" "$@"
"""


def node_config(site: str, shares_moments: bool = False) -> str:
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

# The policy: what may leave this site besides its updates. No setting of the server widens it.
# Each reply is logged in state/sent.jsonl.

# May the server have the number of samples in each class? ZeroFU needs them. If not, then the
# scores, moments and ridge statistics below stay here too, since they hold these counts.
share-label-counts = true

# In an audit, may label counts and the scores and features of single samples go to the server?
# If not, only counts of correct answers, means and variances do.
share-scores = false

# May the server keep the mean and spread of each class's images, for classes of five or more?
# ZeroFU's default recipe needs them, but they show what a typical image of a class looks like.
share-moments = {str(shares_moments).lower()}

# May the server have sums of this site's features by class? Closed-form training and the method
# ridge need them. A server that kept the sums from before and after a request could subtract them.
share-ridge = false

# For tables and text, may the server keep a rough centre and spread of each column?
# If not, this site's numbers are scaled as the other sites' are.
share-scales = true

# May the server have a few mean styles of this site's images? FedSycle needs them.
share-styles = true

# With this key, the site runs no app that the server sends, and imports only fu-flower and the
# modules that are listed here, between commas. Only then does the policy bind the operator.
# modules = ""
"""


def nginx_config(federation: Federation) -> str:
    """Return a whole nginx.conf, whose paths are relative to the server's folder."""
    listen = "\n        ".join(f"listen {address} ssl;" for address in _bindings(federation))
    link = f"{federation.link_host}:{federation.link_port}"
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
# Flower's control API has no login and shares the SuperLink's port. Only this front is public.
daemon off;
pid state/nginx/nginx.pid;
error_log stderr warn;
events {{}}

http {{
    access_log off;
    server_tokens off;

    # Models and updates stream through, so none is written to disk here.
    client_max_body_size 0;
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
