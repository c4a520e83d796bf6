"""Who may reach a cluster: TLS credentials, and the addresses that it listens on."""

from importlib.util import find_spec

from distributed import Security
from distributed.utils import get_ip_interface

from sbf_dask.errors import UsageError

LOOPBACK = "127.0.0.1"
ROLES = ("client", "scheduler", "worker")


def credentials(ca_file: str | None, cert: str | None, key: str | None) -> Security:
    """The user's TLS files, for every role. Dask's own configuration fills in the rest."""
    given = {"tls_ca_file": ca_file}
    for role in ROLES:
        given |= {f"tls_{role}_cert": cert, f"tls_{role}_key": key}
    security = Security(**{name: str(path) for name, path in given.items() if path})
    files = [security.tls_ca_file, security.tls_client_cert, security.tls_client_key]
    if (ca_file or cert or key) and not has_certificate(security, "client"):
        raise UsageError("TLS needs both a CA file (--tls-ca-file) and a certificate (--tls-cert)")
    try:
        security.get_connection_args("client")
    except OSError as error:
        names = ", ".join(str(file) for file in files if file)
        raise UsageError(f"cannot load the TLS files {names}: {error.strerror}") from error
    return security


def has_certificate(security: Security, role: str) -> bool:
    settings = security.get_tls_config_for_role(role)
    return bool(settings["ca_file"] and settings["cert"])


def cluster_security(protocol: str, users_own: Security) -> Security:
    """What a cluster that we start demands of its peers: temporary TLS, unless told otherwise."""
    if protocol != "tls":
        return Security(require_encryption=False)
    if not all(has_certificate(users_own, role) for role in ROLES):
        return Security.temporary()
    users_own.require_encryption = True
    return users_own


def listening_host(interface: str | None) -> str:
    """The address of a network interface, or loopback when none is named."""
    if interface is None:
        return LOOPBACK
    try:
        return get_ip_interface(interface)
    except ValueError as error:
        raise UsageError(f"cannot listen on that interface: {error}") from error


def dashboard_address(requested: str | None) -> str | None:
    """`HOST:PORT` for the dashboard. It has no login, so a bare port means loopback."""
    if requested is None:
        return None
    host, _, port = requested.rpartition(":")
    if not port.isdecimal() or int(port) > 65535:
        raise UsageError(f"the dashboard address must be PORT or HOST:PORT, found {requested!r}")
    if find_spec("bokeh") is None:
        raise UsageError("the dashboard needs Bokeh: pip install 'sbf-dask[dashboard]'")
    return f"{host or LOOPBACK}:{port}"
