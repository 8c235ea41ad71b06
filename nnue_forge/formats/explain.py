"""A raw net's layout and integer formula in words, for the author of an engine."""

from collections.abc import Iterator

from nnue_forge.architecture.description import Architecture
from nnue_forge.architecture.head import Dense
from nnue_forge.formats.net import Net
from nnue_forge.formats.raw import fields, header_bytes, sizes

_KEY_DIGITS = {
    "pieces": "the number of pieces, with kings",
    "band": "(pieces - 1) / 4",
    "queens": "2 if the side to move has a queen + 1 if the other has",
    "layout": "0 with pawns on both wings, 1 on one, 2 with none",
    "many": "1 if a side has two pieces beside king and pawns",
}


def file_layout(arch: Architecture) -> Iterator[str]:
    offset, (bare, filled) = header_bytes(arch), sizes(arch)
    yield f"  {'byte':>10}"
    if offset:
        yield f"  {0:>10}  header"
    for text, values in fields(Net.blank(arch)):
        yield f"  {offset:>10}  {values.views[0].dtype} {text}"
        offset += sum(view.nbytes for view in values.views)
    if bare < filled:
        yield f"  {bare:>10}  filler"
    yield f"  {filled:>10}  the end"


def _row(arch: Architecture) -> Iterator[str]:
    pieces = arch.features.pieces
    yield f"square = its number from a1 = 0, ^ {pieces.black_flip} for Black's perspective"
    if pieces.mirror != "none":
        yield f"square ^= 7 unless the own king is on files {pieces.mirror}"
    terms = ["128 * kind", "64 * enemy", "square"]
    if pieces.plane_order == "by_side":
        terms = [f"{320 if pieces.kings == 'none' else 384} * enemy", "64 * kind", "square"]
    if pieces.groups > 1:
        terms.insert(0, f"{pieces.group_rows + pieces.spare_row} * bucket")
        files = 8 if pieces.mirror == "none" else 4
        yield f"bucket = king_map[{files} * rank + file % {files}] of the own king's square"
        yield f"king_map = {' '.join(map(str, pieces.king_map))}"
    if pieces.divided_by != "none":
        yield f"each bucket is divided by {pieces.divided_by.replace('_', ' ')}"
    kings = {"apart": "", "merged": "; enemy is 0 for both kings", "none": "; kings have no row"}
    row = " + ".join(terms + ["1"] * pieces.spare_row)
    yield f"row = {row}, with kind 0 for a pawn to 5 for a king{kings[pieces.kings]}"


def _activations(layer: Dense, y: str) -> str:
    def shifted(x: str, shift: int) -> str:
        if not shift or layer.is_float:
            return x
        return f"{x} >> {shift}" if shift > 0 else f"{x} << {-shift}"

    positive = f"max({y}, 0)"
    forms = {
        "crelu": f"clamp({shifted(y, layer.shift)}, 0, {layer.ceiling})",
        "square": f"min({shifted(f'{y} * {y}', layer.square_shift)}, {layer.ceiling})",
        "screlu": f"min({shifted(f'{positive} * {positive}', layer.square_shift)},"
        f" {layer.ceiling})",
    }
    return ", then all ".join(forms[kind] for kind in layer.activations)


def _head(arch: Architecture) -> Iterator[str]:
    head, (fc0, *later) = arch.head, arch.head.layers
    yield f"c = clamp(accumulator, 0, {head.accumulator_ceiling})"
    inputs = {
        "crelu": "c",
        "screlu": "c * c",
        "pairwise": f"c[j] * c[j + {arch.neurons}] >> {head.shift}",
    }
    yield f"x0 = {inputs[head.activation]}, of the side to move and then of the other side"
    products = "sum(fc0 weights * x0)"
    if fc0.described.sum_shift:
        products = f"({products} >> {fc0.described.sum_shift})"
    if fc0.divisor != 1:
        products += f" / {float(fc0.divisor) if fc0.is_float else round(fc0.divisor)}"
    yield f"y0 = {products} + fc0 bias"
    for n, (before, layer) in enumerate(zip(head.layers, later, strict=False), 1):
        yield f"x{n} = all {_activations(before, f'y{n - 1}')}"
        read = "(x1, then x2)" if head.output_reads == "all" and n == 2 else f"x{n}"
        yield f"y{n} = sum({layer.name} weights * {read}) + {layer.name} bias"
    output, y = head.layers[-1], f"y{len(later)}"
    if head.skip != "none":
        skip = "y0[last]" if head.skip == "extra" else "(y0[last - 1] - y0[last])"
        y = f"({y} + {skip} * {output.sum_scale:.10g} / {fc0.sum_scale:.10g})"
    if head.output_divisor > 1:
        y += f" / {head.output_divisor}"
    y += f" * {head.raw_scale:g}"
    if not output.is_float:
        y += f" / {output.sum_scale / head.output_divisor:.10g}"
    if arch.psqt:
        y += " + (the PSQT sum of the side to move - that of the other) / 2"
    yield f"eval = ({y}) / {head.raw_units}" if head.raw_units > 1 else f"eval = {y}"


def formula(arch: Architecture) -> Iterator[str]:
    lines = list(_row(arch)) if arch.pieces else []
    if arch.listed.sets:
        lines.append(f"the rows of {' and '.join(arch.listed.sets)} are numbered as in Stockfish")
    lines.append("accumulator = biases + the weights of all active rows, for each perspective")
    if (rule := arch.stacks).count > 1:
        lines.append(
            f"key = {'; then, as the next digit, '.join(_KEY_DIGITS[d] for d in rule.key)}"
        )
        lines.append(f"stack = [{', '.join(map(str, rule.stack_of_key))}][key], for all fc arrays")
    lines += [*_head(arch), "Integer division rounds toward zero, and >> rounds down."]
    return (f"  {line}" for line in lines)
