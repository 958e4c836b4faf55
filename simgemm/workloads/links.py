"""The time of a collective, by a formula from the arch's link figures. Nothing here is simulated."""

from simgemm.arch.schema import Board
from simgemm.support.integers import ceil_div

TRUST = "a formula from the link figures, not a simulation, and never measured; it overlaps no other work"


def collective_us(board: Board, collective: str, size_bytes: int, chips: int) -> float | None:
    """None without link figures. Rings run first over the links, then over the network."""
    if board.link_gb_per_s is None:
        return None
    near, nodes = min(chips, board.link_chips), ceil_div(chips, board.link_chips)
    on_links_us = size_bytes / (board.link_gb_per_s * board.link_share * 1e3)
    on_network_us = size_bytes / ((board.network_gb_per_s or board.link_gb_per_s) * board.link_share * 1e3)
    latency_us = board.link_latency_us + board.network_latency_us * (nodes > 1)
    if collective == "all_to_all":
        return latency_us + max(on_links_us * (near - 1), on_network_us * (chips - near)) / chips
    gather_us = on_links_us * (near - 1) / near + on_network_us / near * (nodes - 1) / nodes
    return latency_us + gather_us * (2 if collective == "all_reduce" else 1)
