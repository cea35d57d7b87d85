"""What `gpufleet user add` prints, for the operator to pass on."""

import shlex

from ...cluster.principal import ADMIN, MEMBER, OWNER, VIEWER
from ...host.components.runtime.installer import PATH
from ...nodes.access.credentials import PIN_PREFIX, Credential, parse_key
from .users import UserWithKey

# Python, since curl is missing from some desktops and Python is needed anyway. The lines are short and have no
# indentation, which mail would spoil. The loop walks the certificate's DER to its public key, and fails on any
# encoding that it might read otherwise than OpenSSL did. Searching for the key would not do: a copy proves nothing.
FETCH = f"""
import base64, hashlib, http.client, runpy, ssl, sys, tempfile
sys.tracebacklimit = 0; tls = ssl._create_unverified_context()
address = sys.argv[1].strip()
hub = http.client.HTTPSConnection(address, timeout=60, context=tls)
hub.connect(); d = hub.sock.getpeercert(True)
head = lambda: {{129: 3, 130: 4}}[d[1]] if d[1] > 127 else 2
size = lambda: int.from_bytes(d[1 + (d[1] > 127):head()], "big")
for n in 0,0,1,1,1,1,1,1: assert d[0] % 32 < 31; d = d[head()+n*size():]
key = base64.b64encode(hashlib.sha256(d[:head() + size()]).digest())
if key.decode() != pin: sys.exit("That server is not your hub.")
hub.request("GET", "{PATH}"); got = hub.getresponse()
if got.status != 200: sys.exit(got.read().decode())
app = tempfile.NamedTemporaryFile(); app.write(got.read()); app.flush()
runpy.run_path(app.name, run_name="__main__")
"""

_PURPOSES = {
    ADMIN: "to be an admin of our GPU cluster",
    VIEWER: "to see how our GPU cluster is doing",
    OWNER: "to lend your machine's GPUs to our cluster",
    MEMBER: "to run work on our GPU cluster",
}
_LEND = """Lend the machine. Each step that changes it asks first.

sudo gpufleet node prepare
gpufleet node token create
sudo gpufleet node install"""
_RUN = """Run a folder on a GPU. This one only lists its card.

gpufleet job run --no-upload --image debian:13-slim -- nvidia-smi"""
KUBECTL_COMMANDS = """gpufleet kubeconfig --file gpufleet-pools.kubeconfig
export KUBECONFIG=$PWD/gpufleet-pools.kubeconfig
kubectl describe quota"""


def install_command(key: Credential) -> str:
    # No line ends in a backslash, which a carriage return after it would spoil.
    program = f'\npin = "{key.pin.removeprefix(PIN_PREFIX)}"{FETCH}'
    return f"sudo python3 -Ic {shlex.quote(program)} {shlex.quote(key.addresses[0])}"


def login_command(key: Credential) -> str:
    return f"gpufleet login {shlex.quote(key.addresses[0])}"


def text(user: UserWithKey) -> str:
    """The key comes last, where scripts look for it. A hub of release 0.1 names neither pools nor an end."""
    key, role, pools = parse_key(user["key"]), user["role"], user.get("pools", [])
    ends = "".join(
        f" until {each['expires'][:10]}" for each in user["keys"] if each["id"] == key.id and "expires" in each
    )
    machine = "that machine" if role == OWNER else "your Linux machine"
    steps = [
        f"Paste this whole command into a terminal on {machine}. It checks\n"
        f"   the hub's key, then installs the gpufleet command from the hub.\n\n{install_command(key)}",
        f"Log in. It asks for your access key, which is below.\n\n{login_command(key)}",
        *[_LEND] * (role == OWNER),
        *[_RUN] * bool(pools),
        *[f"Set up kubectl for {', '.join(pools)}, if you want it.\n\n{KUBECTL_COMMANDS}"] * bool(pools),
        f"Open the web pages, signed in. They are at https://{key.addresses[0]}/\n"
        "   and also take your access key, on any device.\n\ngpufleet open",
    ]
    return "\n\n".join(
        [
            f"{key.user}, you are invited {_PURPOSES[role]}.",
            *(f"{number}. {step}" for number, step in enumerate(steps, 1)),
            f"Your access key, to be kept like a password. It works{ends}:",
            key.text,
        ]
    )
