"""What `gpufleet user add` prints, for the operator to pass on."""

import shlex

from ansible_collections.gpufleet.core.plugins.module_utils.host.components.runtime.installer import PATH
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.credentials import PIN_PREFIX, Credential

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


def install_command(key: Credential) -> str:
    # No line ends in a backslash, which a carriage return after it would spoil.
    program = f'\npin = "{key.pin.removeprefix(PIN_PREFIX)}"{FETCH}'
    return f"sudo python3 -Ic {shlex.quote(program)} {shlex.quote(key.addresses[0])}"


def login_command(key: Credential) -> str:
    return f"gpufleet login {shlex.quote(key.addresses[0])}"


def text(key: Credential) -> str:
    return f"""\
{key.user}, you are invited to lend your machine's GPUs to our cluster.

1. Paste this whole command into a terminal on that machine. It checks
   the hub's key, then installs the gpufleet command from the hub.

{install_command(key)}

2. Log in. It asks for your access key, which is below.

{login_command(key)}

3. Lend the machine. Each step that changes it asks first.

sudo gpufleet node prepare
gpufleet node token create
sudo gpufleet node install

Your access key, to be kept like a password:

{key.text}"""
