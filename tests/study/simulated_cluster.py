"""A cluster that exists only as a list of nodes, with a clock of its own."""

from dataclasses import replace
from types import SimpleNamespace

from arcl_tune.config.spec import Resources
from arcl_tune.study.ray import cluster, dispatcher, node_pool
from arcl_tune.study.ray.cluster import Node
from arcl_tune.study.ray.events import Notice
from arcl_tune.study.ray.node_checks import Findings
from arcl_tune.study.ray.placement import slots_on

HEAD = {"node:__internal_head__": 1}
GOOD = Findings()


class SimulatedCluster:
    """Stands for Ray, the checks and an autoscaler. Nodes start and answer while time passes."""

    def __init__(self, monkeypatch, head, offers=None, most=0, findings=lambda name: GOOD):
        self.nodes, self.events, self.now = {}, [], 0.0
        self.offers, self.most, self.findings = offers, most, findings
        self.asked, self.most_asked, self.started, self.checked = 0, 0, 0, {}
        self.later = {}  # by time: what then happens
        self._request, self._in_check = {}, []
        self.add("head", HEAD | head)
        clock = SimpleNamespace(monotonic=lambda: self.now, sleep=lambda seconds: self.tick())
        monkeypatch.setattr(cluster, "nodes", lambda: list(self.nodes.values()))
        monkeypatch.setattr(cluster, "HealthCheck", self._health_check)
        for module in (node_pool, dispatcher):
            monkeypatch.setattr(module, "time", clock)

    def pool(self, is_cluster=True, **resources):
        autoscaler = self if self.offers else None
        tell = self.events.append
        pool = node_pool.NodePool(Resources(**resources), self, autoscaler, tell, is_cluster)
        pool.gather()
        return pool

    @property
    def said(self):
        return "\n".join(event.text for event in self.events if isinstance(event, Notice))

    def add(self, name, amounts):
        self.nodes[name] = Node(name, name, amounts)

    def lose(self, name):
        self.nodes[name] = replace(self.nodes[name], is_alive=False)

    def tick(self, seconds=2):
        self.now += seconds
        assert self.now < 10_000, f"it waits for ever, having said:\n{self.said}"
        for moment in [moment for moment in self.later if moment <= self.now]:
            self.later.pop(moment)()
        if self.asked and not self.has_declined():
            self.started += 1
            self.add(f"worker{self.started}", self.offers)
            self.asked = max(0, self.asked - self._room())

    def ask(self, request, runs, present):
        self._request, self.asked, self.most_asked = request, runs, max(self.most_asked, runs)

    def has_declined(self):
        workers = sum(node.is_alive for node in self.nodes.values()) - 1
        return bool(self.asked) and (workers >= self.most or not self._room())

    def has_node_type(self):
        return bool(self._room())

    def start(self, node, cards):
        self.checked[node] = cards
        self._in_check.append(node)

    def finished(self):
        found, self._in_check = {node: self.findings(node) for node in self._in_check}, []
        return found

    def _room(self):
        return slots_on(self.offers, self._request | {"CPU": self._request["CPU"] or 0.01})

    def _health_check(self, ids):
        return SimpleNamespace(is_any_missing=lambda: not all(self.nodes[n].is_alive for n in ids))
