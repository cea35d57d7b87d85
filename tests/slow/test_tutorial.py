"""The tutorial's commands for the lab, as they are written."""

import os
import re
import subprocess

from lab import paths

TYPED = r"(?s)(.*?)(sudo scripts/lab exec [^\n]*)\n(.*)\nexit\n(.*)"


def test_the_tutorial_ends_with_a_pod_that_sees_one_card(tmp_path):
    page = re.sub(r"(?s)### With real machines.*?(?=###)", "", (paths.CHECKOUT / "docs/tutorial.md").read_text())
    typed = "".join(re.findall(r"(?s)```sh\n(.*?)```", page))
    before, shell, inside, after = re.fullmatch(TYPED, typed).groups()
    (tmp_path / "inventories").symlink_to(paths.CHECKOUT / "inventories")
    (tmp_path / "inside.sh").write_text(inside)
    script = f"trap 'sudo scripts/lab down' EXIT\n{before}{shell} -e inside.sh\n{after}"
    # The test is root already, and sudo would drop the lab's folder.
    script = script.replace("sudo ", f"{paths.CHECKOUT}/")
    # The tutorial's hosts have fixed names, so it gets a lab of its own.
    environment = {**os.environ, "GPUFLEET_LAB_DIR": f"{paths.state_dir()}-tutorial"}
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    done = subprocess.run(["bash", "-ec", script], cwd=tmp_path, env=environment, text=True, **pipes)
    print(done.stdout)
    assert done.returncode == 0
    assert len(re.findall(r"(?m)^GPU \d+: NVIDIA .*UUID: GPU-", done.stdout)) == 1
