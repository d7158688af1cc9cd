"""Column names that say what a column is."""

import re
from collections.abc import Sequence

_LABEL = re.compile(
    r"class(es)?|labels?|target|y|group|outcome|diagnosis|phenotype|condition|status|(sub)?type"
)
_SAMPLE = re.compile(
    r"(sample|patient|subject|specimen|participant|donor|individual)s?"
    r"(id|name|no|nr|number|code)?|barcode|caseid|geoaccession|gsm|iid|rid|ptid|mrn"
    r"|u?subjid|randsid|eid"
)
_PATIENT = re.compile(r"(host)?(patient|subject|participant|donor|individual)(id|no|number|code)?")
_GENE = re.compile(
    r"(gene|probe|probeset|feature|protein|transcript|entrez(gene)?|ensembl(gene)?|hugo|hgnc|otu)s?"
    r"(id|name|symbol|accession(number)?)?|symbol|idref"
)
_ROW = re.compile(r"|id|name|index|row(names?|id)?|unnamed0|nr|identifier|fid")
_ENDS_IN_ID = re.compile(r".*(?:[ _.-](?i:id)|[a-z]I[dD])")
_GENE_DETAIL = re.compile(
    r"(gene)?(description|title|length|(bio)?type)|chr(om(osome)?)?|start|end|strand|gweight"
    r"|chromosomename|(start|end)?pos(ition)?|mapinfo|(ncbi)?tax(onomy)?id|total|pvalue|fdr"
    r"|(precursor)?mz|(rt|rtime|retentiontime)(min|sec)?"
)
_SAMPLE_ACCESSION = re.compile(r"(TCGA|TARGET|GTEX)[-.]\w+[-.].+|GSM\d{3,}.*|[SED]R[RSX]\d{5,}.*")
_FEATURE_ACCESSION = re.compile(
    r"ENS[A-Z]*[GTP]\d{6,}.*|cg\d{8}|ILMN_\d+|X?\d+(_[a-z])?_at|rs\d{3,}.*|[kd]__[A-Z].*|hsa.(mir|let).*"
)


def _key(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


def is_label_name(name: str) -> bool:
    return bool(_LABEL.fullmatch(_key(name)))


def is_sample_name(name: str) -> bool:
    """Whether a column of this name identifies samples or patients."""
    return bool(_SAMPLE.fullmatch(_key(name)))


def is_patient_name(name: str) -> bool:
    return bool(_PATIENT.fullmatch(_key(name)))


def is_gene_name(name: str) -> bool:
    """Whether a column of this name identifies features."""
    return bool(_GENE.fullmatch(_key(name)))


def is_id_name(name: str) -> bool:
    """Whether a column of this name identifies rows of any kind. A blank name does."""
    key = _key(name)
    return any(kind.fullmatch(key) for kind in (_ROW, _SAMPLE, _GENE)) or bool(
        _ENDS_IN_ID.fullmatch(name)
    )


def accession_kind(names: Sequence[str]) -> int:
    """1 if most names are an archive's ids of samples, -1 if of features, and otherwise 0."""
    some = names[:: len(names) // 100 + 1]
    kinds = [
        bool(_SAMPLE_ACCESSION.fullmatch(n)) - bool(_FEATURE_ACCESSION.fullmatch(n)) for n in some
    ]
    return round(sum(kinds) / max(len(kinds), 1))


def is_gene_detail(name: str) -> bool:
    """Whether a column of this name describes features, when they are in rows."""
    return is_gene_name(name) or bool(_GENE_DETAIL.fullmatch(_key(name)))
