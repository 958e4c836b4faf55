"""The definition of the timing: simpy processes for agents, pipes and links."""

from simgemm.engine.model.chip import run as run
