# shellcheck shell=bash
# Sourced by the other scripts: brings .venv in line with the lock file, and puts it on PATH.
set -euo pipefail
ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
export PATH=$ROOT/.venv/bin:$PATH:/usr/sbin:/sbin PYTHONPATH=$ROOT LC_ALL=C.UTF-8

make_venv() {
  if ! python3 -c 'import ensurepip' 2>/dev/null && ((EUID == 0)) && command -v apt-get >/dev/null; then
    apt-get update -qq || true # one broken third-party source must not stop the install
    DEBIAN_FRONTEND=noninteractive apt-get install -qqy python3-venv >/dev/null
  fi
  if ! python3 -c 'import ensurepip, sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
    echo "gpufleet needs python3 3.11 or later with its venv module (Debian, Ubuntu: python3-venv)." >&2
    exit 1
  fi
  python3 -m venv .venv
  awk '/^[a-z]/ { keep = /^uv==/ } keep' requirements-dev.txt >.venv/uv.txt
  .venv/bin/pip install --quiet --require-hashes -r .venv/uv.txt
}

(
  cd "$ROOT"
  stamp=$({ pwd; cat requirements-dev.txt pyproject.toml hatch_build.py; } | sha256sum)
  [[ -d build/editable && $(cat .venv/stamp 2>/dev/null) == "$stamp" ]] && exit
  echo "Setting up .venv" >&2
  [[ -x .venv/bin/uv ]] || make_venv
  install=(.venv/bin/uv pip install --quiet --python .venv/bin/python --compile-bytecode --link-mode copy)
  "${install[@]}" --require-hashes -r requirements-dev.txt
  "${install[@]}" --no-deps --no-build-isolation --reinstall --editable .
  echo "$stamp" >.venv/stamp
  # After sudo, the checkout's owner must still be able to update it.
  if ((EUID == 0)); then chown -hR --reference=. .venv build; fi
)
# Root must leave no caches in a checkout that belongs to someone else.
if [[ ! -O $ROOT ]]; then
  export PYTHONDONTWRITEBYTECODE=1 RUFF_NO_CACHE=true MYPY_CACHE_DIR=/dev/null PYTEST_ADDOPTS="-p no:cacheprovider"
fi
