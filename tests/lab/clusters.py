"""A cluster that one folder of tests shares."""

import os
from contextlib import contextmanager
from dataclasses import dataclass


@dataclass(frozen=True)
class Cluster:
    lab: object
    prefix: str

    @property
    def hub(self):
        return f"{self.prefix}hub"

    @property
    def node(self):
        return f"{self.prefix}node"

    @property
    def hosts(self):
        return [self.hub, self.node]

    @property
    def admin_key(self):
        """The first admin's access key, which `site` left on the controller."""
        return (self.lab.directory / f"{self.hub}.admin-key").read_text().strip()

    def kubectl(self, *args, **options):
        return self.lab.kubectl(*args, host=self.hub, **options)

    @contextmanager
    def running(self, play, shapes, extra_vars=None):
        """One shape for each host. With LAB_KEEP=1 they are reused and stay up. LAB_KEEP=asis also skips `site`."""
        keep = os.environ.get("LAB_KEEP")
        if not keep:
            self.lab.down(self.hosts)
        try:
            self.lab.up([f"{host}={shape}" for host, shape in zip(self.hosts, shapes, strict=True)])
            if keep != "asis":
                play("site", self.hosts, extra_vars=extra_vars)
            yield self
        finally:
            if not keep:
                self.lab.down(self.hosts)
