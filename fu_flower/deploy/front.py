"""The config of the front: an nginx reverse proxy that keeps sites from Flower's control API."""

from fu_flower.deploy.federation import LOOPBACK, Federation, as_ip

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


def _bindings(federation: Federation) -> list[str]:
    port = federation.port
    addresses = [address for address in map(as_ip, federation.hosts) if address]
    if federation.is_local:
        own = (f"[{address}]" if address.version == 6 else str(address) for address in addresses)
        return [f"{host}:{port}" for host in dict.fromkeys(["127.0.0.1", *own])]
    has_ipv6 = any(address.version == 6 for address in addresses)
    return [str(port), f"[::]:{port}"] if has_ipv6 else [str(port)]
