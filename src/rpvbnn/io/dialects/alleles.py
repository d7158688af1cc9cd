"""Genotypes as counts of an allele. PLINK counts the rarer one, which varies between cohorts."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from rpvbnn.io.grid import Block
from rpvbnn.io.names import examples
from rpvbnn.io.notes import Notes

_COUNTED = re.compile(r"(.+)_([^_(]+)(?:\(/.+\))?")
# A for T, or C for G, may as well be the same allele on the other strand.
_OPPOSITES = [{*"AC"}, {*"AG"}, {*"TC"}, {*"TG"}]


def count_alleles_alike(block: Block, known: Sequence[str], notes: Notes) -> Block:
    """Turn the SNPs that the model counts by their other allele."""
    names = list(block.names or [])
    theirs, ours = _by_snp(known), _by_snp(names)
    turned, unclear = {}, []
    for snp, (at, allele) in ours.items():
        other, wanted = theirs.get(snp, (0, allele))
        if {allele, wanted} in _OPPOSITES:
            turned[at] = known[other]
        elif allele != wanted:
            unclear.append(f"{names[at]} for {known[other]}")
    if unclear:
        notes.warn(
            "SNPs that are counted on another allele, or on the other strand, were not matched: "
            f"{examples(unclear)}. Name the alleles to count with plink --recode-allele."
        )
    if turned:
        cells = np.add.outer(block.body.rows, block.body.columns[list(turned)])
        block.body.all_numbers.flat[cells] = 2 - block.body.all_numbers.flat[cells]
        pairs = examples(f"{names[at]} for {name}" for at, name in turned.items())
        notes.append(f"SNPs counted on the other allele were read as 2 minus the value: {pairs}.")
    return replace(block, names=[turned.get(at, name) for at, name in enumerate(names)])


def _by_snp(names: Sequence[str]) -> dict[str, tuple[int, str]]:
    """The position and the allele of each SNP that has one column."""
    parts = [(at, found) for at, name in enumerate(names) if (found := _COUNTED.fullmatch(name))]
    columns = Counter(found[1] for _, found in parts)
    return {found[1]: (at, found[2]) for at, found in parts if columns[found[1]] == 1}
