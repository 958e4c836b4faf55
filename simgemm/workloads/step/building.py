"""A whole step: the embeddings, each kind of block, and the head."""

from collections import Counter
from collections.abc import Iterator

from simgemm.numerics.formats import FORMATS
from simgemm.support.integers import ceil_div
from simgemm.workloads.launches import Launch, Step, collective, pointwise, repeated, summed
from simgemm.workloads.models.structure import Block, Experts, Mlp, Model
from simgemm.workloads.step.attending import attention_launches
from simgemm.workloads.step.projections import projections
from simgemm.workloads.step.routing import visits_by_expert
from simgemm.workloads.step.setup import Setup


def step_launches(setup: Setup, step: Step) -> list[Launch]:
    model, stack = setup.model, setup.stack
    launches = [pointwise("embedding", "copy", step.rows * model.hidden, setup.types.wide)]
    launches += [*_all_reduce(setup, step.rows), *projections(setup, None, model.before, step.rows)]
    if width := max(block.attention.rotary_dim for block in model.blocks):
        launches += stack.positions(step.tokens, width)
    for block, layers in Counter(model.blocks).items():
        launches += repeated(_block(setup, block, step), layers)
    launches += stack.norm("norm", step.rows, model.hidden)
    rows = logit_rows(model, step)
    launches += projections(setup, None, model.head, rows)
    if model.head and setup.tp > 1:
        size = rows * model.head[-1].outputs * FORMATS[setup.types.wide].bytes
        launches.append(collective("gather_logits", "all_gather", size, setup.tp))
    return summed(launches)


def generates(model: Model) -> bool:
    return bool(model.head) and model.blocks[0].attention.causal


def logit_rows(model: Model, step: Step) -> int:
    """A decoder needs only each sequence's last."""
    return step.sequences if generates(model) else step.rows


def _block(setup: Setup, block: Block, step: Step) -> Iterator[Launch]:
    yield from setup.stack.residuals_and_norms(step.rows, block.norms)
    yield from attention_launches(setup, block, step)
    if isinstance(part := block.feed_forward, Experts):
        yield from _experts(setup, block, part, step.rows)
    else:
        yield from _mlp(setup, block, part, step.rows)
    # With one norm, attention and the MLP work side by side and their sums travel together.
    yield from repeated(_all_reduce(setup, step.rows), min(block.norms, 2))


def _all_reduce(setup: Setup, rows: int) -> Iterator[Launch]:
    if setup.tp > 1:
        size = rows * setup.model.hidden * FORMATS[setup.types.wide].bytes
        yield collective("all_reduce", "all_reduce", size, setup.tp)


def _mlp(setup: Setup, block: Block, mlp: Mlp, rows: int | list[int]) -> Iterator[Launch]:
    *ups, down = mlp.linears
    yield from projections(setup, block, ups, rows, mlp.joined_gate_up)
    elements = (sum(rows) if isinstance(rows, list) else rows) * setup.share(down).inputs
    name = down.name.replace("down_proj", "activation")
    yield from setup.stack.activation(name, mlp.activation, elements, len(ups) > 1, mlp.joined_gate_up)
    yield from projections(setup, block, [down], rows)


def _experts(setup: Setup, block: Block, experts: Experts, rows: int) -> Iterator[Launch]:
    groups = visits_by_expert(setup.routing, rows * setup.replicas, experts.active, experts.count, setup.ep)
    visits, hidden = sum(groups), setup.model.hidden
    yield from projections(setup, block, [experts.router], rows)
    yield from setup.stack.dispatch(rows, experts.count, visits)
    if setup.replicas > 1:
        # Within one group of tp chips each has every token already, and the all-reduce combines them.
        sent = (
            max(ceil_div(rows * experts.active, setup.tp), visits) * hidden * FORMATS[setup.types.wide].bytes
        )
        yield from (collective(f"experts.{way}", "all_to_all", sent, setup.ep) for way in ("send", "return"))
    yield from _mlp(setup, block, experts.routed, groups)
    inner = sum(setup.share(each).outputs for each in experts.routed.linears[:-1])
    yield from setup.stack.combine(rows, visits, inner)
    if experts.shared:
        yield from _mlp(setup, block, experts.shared, rows)
        yield from projections(setup, block, list(filter(None, [experts.shared_gate])), rows)
        yield pointwise("shared_expert.add", "add", rows * hidden, setup.types.wide)
