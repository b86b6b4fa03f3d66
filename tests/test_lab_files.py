"""The formats and layouts that labs have. Each gives the same samples as a plain table, or a message with the cause."""

import bz2
import gzip
import io
import lzma
import random
import sys
import warnings
import zipfile

import numpy as np
import pytest
from support import invoke
from test_similarity_files import abundances

import autotune
from autotune.errors import InputError
from autotune.formats.counts import read_counts
from autotune.formats.files import LIMITS
from autotune.formats.matrices import matrix_writer
from autotune.formats.rooting import midpoint_rooted
from autotune.formats.trees import Tree, load_tree
from autotune.kernels.similarity.measure import Measure

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "ignore::autotune.UntunedWarning")

NEWICK = "((s__Aa_x:0.1,RS_GCF_0001.1:0.2):0.05,(C:0.15,D:0.3):0.1);"
PLAIN = "#OTU ID\tgut\tskin\nC\t3\t0\nD\t1\t2\n"
EXPECTED = {"gut": {"C": 0.75, "D": 0.25}, "skin": {"D": 1}}
KRAKEN = """\
 20.00\t2\t2\tU\t0\tunclassified
 80.00\t8\t4\tR\t1\troot
 40.00\t4\t0\tG\t7\t  C
 30.00\t3\t1\tS\t8\t    Aa x
 20.00\t2\t2\tS1\t9\t      Aa x K-12
 10.00\t1\t1\tS\t10\t    D
"""


@pytest.fixture
def tree(save):
    return load_tree(save(NEWICK, "tree.nwk"))


def zipped(members):
    with zipfile.ZipFile(content := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, member in members.items():
            archive.writestr(zipfile.ZipInfo(name), member, zipfile.ZIP_DEFLATED)
    return content.getvalue()


def artifact(kind, name, content):
    return zipped({"u/metadata.yaml": f"type: {kind}\n", "u/provenance/metadata.yaml": "", f"u/data/{name}": content})


def workbook(**sheets):
    book = pytest.importorskip("openpyxl").Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(content := io.BytesIO())
    return content.getvalue()


@pytest.mark.parametrize(
    "pack", [lzma.compress, bz2.compress, lambda text: zipped({"a/t": text, "a/": "", "__MACOSX/a/._t": "x"})]
)
def test_compressed_files(save, pack):
    assert abundances(save(pack(PLAIN.encode())), load_tree(save(pack(NEWICK.encode()), "tree"))) == EXPECTED


def test_qiime_artifacts(save, monkeypatch):
    biom, h5py = pytest.importorskip("biom"), pytest.importorskip("h5py")
    with h5py.File(content := io.BytesIO(), "w") as file:
        biom.Table(np.array([[3, 0], [1, 2]]), ["C", "D"], ["gut", "skin"]).to_hdf5(file, "a test")
    table = save(artifact("FeatureTable[Frequency]", "feature-table.biom", content.getvalue()))
    tree = load_tree(save(artifact("Phylogeny", "tree.nwk", NEWICK), "tree"))
    assert abundances(table, tree) == EXPECTED
    monkeypatch.setitem(LIMITS, "bytes of compressed BIOM", 1000)
    with pytest.raises(InputError, match="limit of 1,000 bytes"):
        read_counts(table, tree)


def test_workbooks(save, tree, monkeypatch):
    rows = [["Study 3"], [], [None, "OTU", "gut", "skin", "Notes"], [None, "C", 3.375, 0], [None, "D", 1.125, 2, "ok"]]
    assert abundances(save(workbook(about=[["Made in May"]], counts=rows)), tree) == EXPECTED
    with pytest.warns(UserWarning, match="sheet 'counts' is read, and not 'ages'"):
        assert abundances(save(workbook(ages=[["gut", *range(9)]], counts=rows)), tree) == EXPECTED
    with pytest.raises(InputError, match="line 6, column 'skin': the cell is empty"):
        read_counts(save(workbook(counts=[*rows, [None, "E", 1]])), tree)
    table = save(workbook(counts=rows))
    for limit in ("bytes in a workbook", "cells in a sheet"):
        with monkeypatch.context() as patch, pytest.raises(InputError, match=f"limit of 9 {limit}"):
            patch.setitem(LIMITS, limit, 9)
            read_counts(table, tree)
    monkeypatch.setitem(sys.modules, "openpyxl", None)
    with pytest.raises(InputError, match=r"needs openpyxl: .* install .*openpyxl"):
        read_counts(table, tree)


@pytest.mark.parametrize("separator", "\t;,")
@pytest.mark.parametrize("title", ["", "Run 12\n\n"])
@pytest.mark.parametrize(
    "content",
    [
        "label\tGroup\tnumOtus\tC\tD\n0.03\tgut\t2\t3\t1\n0.03\tskin\t2\t0\t2\n",
        "name\ttaxonomy_id\ttaxonomy_lvl\tgut_num\tgut_frac\tskin_num\tskin_frac\n"
        "C\t5\tS\t3\t0.7\t0\t0\nD\t6\tS\t1\t0.3\t2\t1\n",
        "Group\tNum Otus\tC\tD\tLabel\tNotes\ngut\t2\t3\t1\tASV\tok\nskin\t2\t0\t2\tASV\t\n",
        "C\tgut\t3\nD\tgut\t1\nD\tskin\t2\nTotal\t\t6\n",
        "gut\tC\t3\ngut\tD\t1\nskin\tD\t2\n",
        "bug\tsite\thits\nC\tgut\t3\nD\tgut\t1\nD\tskin\t2\n",
        "Count\tSample ID\tTaxon\n3\tgut\tC\n1\tgut\tD\n2\tskin\tD\n0\tskin\tC\n",
        "\tOTU\tSample\tAbundance\tage\tGenus\n1\tC\tgut\t3\t31\tc\n2\tD\tgut\t1\t31\td\n3\tD\tskin\t2\t45\td\n",
        "\tsample\tC\tD\n\tgut\t3\t1\n\tskin\t0\t2\n",
        "species\ttaxid\tgut\tskin\nk__K|s__C\t2|5\t3\t0\nk__K|s__D\t2|6\t1\t2\n",
    ],
)
def test_layouts(save, tree, content, title, separator):
    assert abundances(save(title + content.replace("\t", separator)), tree) == EXPECTED


@pytest.mark.parametrize(
    ("content", "note"),
    [
        ("name\ttaxonomy_id\tgut\tLength (bp)\tskin\nC\t5\t3\t250\t0\nD\t6\t1\tNA\t2\n", "'taxonomy_id', 'Length"),
        ("#OTU ID\tTotal reads\tgut\tskin\nC\t9\t3\t0\nD\t9\t1\t2\n", "columns .* 'Total reads'"),
        (",Kingdom,ta7,gut,skin\nC,Bacteria,NA,3,0\nD,Bacteria,d,1,2\n", "columns .* 'ta7'"),
        ("sample,site,age,C,D\ngut,colon,31,3,1\nskin,arm,45,0,2\n", "columns .* 'site', 'age'"),
        (
            "set\ta\ta\nsampleID\tgut\tskin\nvisit\t1\t2\nsick\tn\ty\nage\t31\tnd\nC\t3\t0\nD\t1\t2\n",
            "'visit', 'sick', 'age'",
        ),
        ("age\t31\t45\nsex\tf\tf\n#OTU ID\tgut\tskin\nC\t3\t0\nD\t1\t2\n", "rows .* 'age'"),
        (
            "id\tgut\tskin\n"
            + "".join(f"m{i}\tnd\t{'x1'[i % 2]}\n" for i in range(200))
            + "k__K|s__C\t3\t0\nk__K|s__D\t1\t2\n",
            "195 more",
        ),
        ("id,gut,skin\nsex,f,m\nvisit,1,2\nk__K,4,2\nk__K|s__C,3,0\nk__K|s__D,1,2\n", "skipped: 'sex', 'visit'$"),
        (PLAIN + "Total reads\t4\t2\n", "rows .* 'Total reads'"),
        ("label,Group,numOtus,C,D\na,gut,2,3,1\na,skin,2,0,2\nb,gut,1,4\nb,skin,1,2\n", "label 'a' is read"),
    ],
)
def test_skipped_rows_and_columns_are_named_and_left_out_of_the_totals(save, tree, content, note):
    with pytest.warns(UserWarning, match=note):
        assert abundances(save(content), tree, None, "all") == EXPECTED


def test_samples_with_names_like_headings_are_kept(save, tree):
    assert list(abundances(save("SampleID,C,D\nsample,3,1\nname,0,2\n"), tree)) == ["sample", "name"]
    assert list(abundances(save("taxon,total reads\nC,3\nD,1\n"), tree)) == ["total reads"]
    assert list(abundances(save("Genus gut\nC x 3\nD x 1\n"), tree)) == ["gut"]


def test_a_taxonomy_column_decides_the_orientation_only_if_nothing_else_does(save):
    tree = load_tree(save("((1:1,2:1):1,3:1);", "tree"))
    table = save("sample,lineage,1,2,3\n1,wild,3,1,0\nx,wild,0,2,0\ny,inbred,0,0,1\n")
    for given in (table, pytest.importorskip("pandas").read_csv(table)):
        assert read_counts(given, tree).samples == ["1", "x", "y"]
    assert read_counts(save("sample,lineage,3\nx,wild,3\ny,inbred,1\n"), tree).samples == ["x", "y"]
    assert read_counts(save("id,2,3,taxonomy\n1,3,1,k__A\n2,0,2,k__A\n"), tree).samples == ["2", "3"]
    blank = save("id,blank,taxonomy\n9,1,k__A\n", "blank")
    assert read_counts([blank, save("id,x\n1,1\n")], tree).samples == ["blank", "x"]


@pytest.mark.parametrize(
    ("content", "samples"),
    [
        ("id,Genus,101\nC,c,3\nD,d,1\n", ["101"]),
        ("#SampleID,count,taxonomy\nC,3,k__A\nD,1,k__B\n", ["count"]),
        ("SampleID,Species,Reads,C,D\ngut,mouse,4,3,1\nskin,rat,2,0,2\n", ["gut", "skin"]),
        (",C\ngut,3\nskin,1\n", ["gut", "skin"]),
        (",7\ngut,3\nskin,1\n", ["gut", "skin"]),
    ],
)
def test_wide_tables_that_resemble_long_form_or_a_profile(save, content, samples):
    assert read_counts(save(content), load_tree(save("((C:1,D:1):1,7:1);", "tree"))).samples == samples


@pytest.mark.parametrize("content", ["OTU,Sample,N\nC,3,1\nD,5,2\n", "Sample,Species,Reads,a\nx,rat,4,4\ny,cat,2,2\n"])
def test_long_form_that_could_be_a_wide_table(save, content):
    with pytest.warns(UserWarning, match="is read in long form.* no (feature|sample) has two rows"):
        read_counts(save(content), None)


@pytest.mark.parametrize("content", ["id,PH,age\nX,1,1\nC,3,0\nD,1,2\n", "id,C,D\nPH,3,1\nage,0,2\n"])
def test_a_sample_may_have_the_name_of_a_metadata_field(save, tree, content):
    for table in (save(content), pytest.importorskip("pandas").read_csv(io.StringIO(content))):
        assert read_counts(table, tree).samples == ["PH", "age"]


def test_a_title_line_does_not_turn_features_into_metadata(save, tree):
    table = save("Study,mice\nOTU,gut,skin\nUnassigned,1,1\nk__K|s__C,3,0\n")
    assert read_counts(table, tree).features == ["Unassigned", "k__K|s__C"]


def test_metadata_in_a_frame(tree):
    columns = {"site": ["colon", "arm"], "age": [31, 45], "rank": np.nan, "C": [3, 0], "D": [1, 2]}
    frame = pytest.importorskip("pandas").DataFrame(columns, ["gut", "skin"])
    with pytest.warns(UserWarning, match="skipped: 'site', 'age'$"):
        assert abundances(frame, tree, None, "all") == EXPECTED


def test_long_form_is_refused_past_its_limit(save, tree, monkeypatch):
    monkeypatch.setitem(LIMITS, "rows in long form", 9)
    with pytest.raises(InputError, match="limit of 9 rows in long form"):
        read_counts(save("".join(f"C\ts{number}\t1\n" for number in range(200))), tree)


def test_a_point_that_may_separate_thousands(save, tree):
    with pytest.warns(UserWarning, match=r"line 2: '3\.375' .* thousands"):
        assert abundances(save("id\tgut\tskin\nC\t3.375\t0\nD\t1.125\t2\n"), tree) == EXPECTED


@pytest.mark.parametrize("minimizers", ["", "\t9\t9"])
def test_a_kraken_report_counts_the_clades_of_species(save, tree, minimizers):
    lines = [line.split("\t") for line in KRAKEN.splitlines()]
    report = save("".join("\t".join(x[:3]) + minimizers + "\t" + "\t".join(x[3:]) + "\n" for x in lines), "gut.report")
    with pytest.warns(UserWarning, match="60% .* 'UNCLASSIFIED'"):
        assert abundances(report, tree, None, "all") == {"gut": {"s__Aa_x": 0.3, "D": 0.1}}


def test_several_tables(save, tree):
    bracken = (
        "name\ttaxonomy_id\ttaxonomy_lvl\tkraken_assigned_reads\tadded_reads\tnew_est_reads\tfraction_total_reads\n"
    )
    gut = save(gzip.compress(f"{bracken}C\t5\tS\t1\t2\t3\t0.75\nD\t6\tS\t1\t0\t1\t0.25\n".encode()), "gut.bracken.gz")
    assert abundances([gut, save("k__K|s__D\t7\n", "skin.txt")], tree) == EXPECTED
    counts = [save("taxon,count\nD,1\nC,3\n", "gut.csv"), save("taxon,count\nD,2\n", "skin.csv")]
    assert abundances(counts, tree) == EXPECTED
    blank = save("#clade_name\trelative_abundance\nUNKNOWN\t100\n", "blank.txt")
    with pytest.warns(UserWarning, match="and 1 more: 1 of 3 features.* 'blank' loses most, 100%"):
        assert abundances([blank, save(PLAIN)], tree) == {"blank": {}} | EXPECTED
    with pytest.raises(InputError, match=r"gut\.bracken\.gz and .*file\.txt both have a sample called 'gut'"):
        read_counts([gut, save(PLAIN)], tree)
    with pytest.raises(InputError, match="names no leaf"):
        read_counts(blank, tree)


@pytest.mark.parametrize("name", ["GCF_0001.1", "k__K|s__B|t__GCF_0001.1", "t__RS_GCF_0001.1", "gcf_0001.1"])
def test_accessions(save, tree, name):
    assert abundances(save(f"id\tgut\n{name}\t1\n"), tree) == {"gut": {"RS_GCF_0001.1": 1}}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b">read1\n" + b"ACGT" * 20 + b"\n", "FASTA"),
        (b"C\tread1\t562\t150\t562:116\n", "Kraken's output for each read"),
        (gzip.compress(b"X\n\0\0\0\3"), "R object"),
        (b"\xd0\xcf\x11\xe0", r"old \.xls"),
        (b"<!DOCTYPE html>", "web page"),
        (b"#NEXUS\n", "swapped"),
        ("\ta\tb\na\t0\t1\nb\t1\t0\n", "distance matrix"),
        (artifact("DistanceMatrix", "distance-matrix.tsv", ""), "artifact of the type DistanceMatrix"),
        (zipped({"a": "", "b": ""}), "archive of 2 files"),
        (zipped({"mimetype": "", "content.xml": ""}), "office document"),
        (zipped({"xl/workbook.xml": ""}), "Excel workbook"),
        (lzma.compress(zipped({"a": PLAIN})), "compressed again"),
        (lzma.compress(PLAIN.encode())[:-20], "cannot read"),
        ("C\tgut\t3\nC\tgut\t1\n", "lists 'C' with 'gut' twice"),
        ("C\tgut\t\nD\tgut\t1\n", "line 1, column 'abundance': the cell is empty"),
        ("OTU\tSample\tReads\nC\tgut\t3\nD\t\t1\n", "line 3: a table in long form"),
        ("id\tgut\tskin\nC\tNA\t0\nD\t1\t2\n", "line 2, column 'gut': 'NA'"),
        ("id\tGC\nC\t1\n", "only under headings of metadata.*'GC'"),
        ("id\tgut\nC\t1.200.000\n", "separators of thousands"),
        ("sample\tC\tD\ngut\t3\t1\nskin\tfailed\tfailed\n", "line 3, column 'C'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_unreadable_table_is_named(save, tree, content, cause):
    with pytest.raises(InputError, match=cause):
        read_counts(save(content), tree)


@pytest.mark.parametrize(
    "content",
    [
        "[a [nested] comment's end](('a [':1[x[y]],b:2):3,c:4);",
        "[an unpaired [ bracket](('a [':1,b:2):3,c:4);",
        "#nexus\n[tree x = ;[y]]\nBEGIN TAXA; TAXLABELS b c; END;\n"
        "Begin trees;\nTranslate\n1 'a [', [2 z]\n2 b,3 c\n;\n"
        "TREE * 'x=y' [&lnP=-1] = [&R] ((1[&rate={1,2}]:1,2:2):3,3:4);\nEnd;",
    ],
)
def test_nexus_and_nested_comments(save, content):
    tree = load_tree(save(content))
    assert (tree.leaves, tree.lengths.tolist()) == ({"a [": 0, "b": 1, "c": 3}, [1, 2, 3, 4, 0])


@pytest.mark.parametrize(
    ("commands", "cause"),
    [
        ("tree a = (a:1,b:1); tree b = (a:1,b:1);", "several trees"),
        ("end;", "no command"),
        ("translate 1 a b; tree a = (1:1,b:1);", "pairs"),
        ("\ntree a = (a:1,b:x);", "line 2, character 17"),
        ("tree 'a = (a:1,b:1);", "never closed"),
    ],
)
def test_refused_nexus(save, commands, cause):
    with pytest.raises(InputError, match=cause):
        load_tree(save(f"#NEXUS begin trees; {commands}"))


def clades(tree):
    """The length above each set of leaves."""
    below = [set() for _ in tree.parents]
    for name, node in tree.leaves.items():
        below[node].add(name)
    for node, parent in enumerate(tree.parents[:-1]):
        assert parent > node
        below[parent] |= below[node]
    return sorted((sorted(names), round(length, 9)) for names, length in zip(below, tree.lengths, strict=True))


def written(neighbours, node, origin=None):
    inner = ",".join(
        f"{written(neighbours, to, node)}:{length}" for to, length in neighbours[node].items() if to != origin
    )
    return f"({inner})" if inner else f"n{node}"


@pytest.mark.parametrize("lengths", [[0.1], [0, 0.1, 0.2], np.linspace(0.01, 3, 999).tolist()])
def test_the_midpoint_does_not_depend_on_where_the_text_starts(save, lengths):
    for rng in map(random.Random, range(15)):
        neighbours = {0: {}}
        for _ in range(rng.randint(1, 6)):
            parent = rng.choice([node for node in neighbours if len(neighbours[node]) < 2])
            for child in range(len(neighbours), len(neighbours) + (rng.randint(2, 3) if parent else 3)):
                neighbours[parent][child] = length = rng.choice(lengths) + 0.1 * (child == 1)
                neighbours[child] = {parent: length}
        texts = [written(neighbours, node) for node in neighbours if len(neighbours[node]) > 1]
        on_a_branch = f"({written(neighbours, 0, 1)}:0.04,{written(neighbours, 1, 0)}:{neighbours[0][1] - 0.04})"
        first, *others = (
            midpoint_rooted(load_tree(save(text))) for text in [*texts, on_a_branch, f"({on_a_branch}:9)"]
        )
        assert all(clades(other) == clades(first) for other in others)
        heights = np.zeros(len(first.parents))
        for node, parent in enumerate(first.parents[:-1]):
            heights[node] += first.lengths[node]
            heights[parent] = max(heights[parent], heights[node])
        assert np.ptp(np.sort(heights[first.parents == len(heights) - 1])[-2:]) < 1e-9


def test_trees_without_a_midpoint(save):
    with pytest.raises(InputError, match="too large to add up"):
        midpoint_rooted(load_tree(save("((a:1e308,b:1):1e308,c:1);")))
    with pytest.raises(InputError, match="several trees"):
        midpoint_rooted(Tree(np.array([-1, -1]), np.zeros(2), {"a": 0, "b": 1}))


def test_warnings_about_trees_and_empty_samples(save):
    for unrooted in ("(C:0.1,D:0.1,E:0.1);", "[&U](C:0.1,D:0.1);"):
        with pytest.warns(UserWarning, match="unrooted.* --root midpoint"):
            Measure.of(tree=save(unrooted))
        Measure.of(tree=save(unrooted), root="midpoint")
    measure = Measure.of(tree=save("[&R](C:0.1,D:0.1,E:0.1);"))
    with pytest.warns(UserWarning, match="empty.*: 'b1', 'b2'$"):
        measure.collect(save("id\tb1\tgut\tb2\nC\t0\t1\t0\n"))
    with pytest.warns(UserWarning, match="1 of the tree's branches have a negative length"):
        Measure.of(tree=save("(C:1,D:-0.1);"), metric="unweighted-unifrac")
    with pytest.warns(UserWarning, match="2 of the tree's 4 branches"):
        Measure.of(tree=save("((C:1,D:0.9):7,E:0.1);"))


@pytest.mark.parametrize(
    ("name", "samples", "warning"),
    [
        ("d.CSV", ["a"], "tab-separated .*to_csv"),
        ("d.qza", ["a"], "qiime tools import"),
        ("d.tsv", ['"a', "#a", "a ", "a"], """rename '"a', '#a', 'a '$"""),
    ],
)
def test_an_output_that_will_mislead_is_written_with_a_warning(tmp_path, name, samples, warning):
    with (
        pytest.warns(UserWarning, match=warning),
        matrix_writer(tmp_path / name, samples, samples, square=True) as write,
    ):
        write(np.zeros((len(samples), len(samples)), np.float32))
    assert (tmp_path / name).read_text().startswith("\t".join(["", *samples]) + "\n")


def test_the_report_of_unmatched_features(save, tmp_path, cpu):
    tables = save(PLAIN + "X\t1\t0\nY\x1b\t0\t3\n"), save("id\toral\nC\t10\n", "more")
    arguments = ["distances", *tables, "--tree", save(NEWICK, "tree"), "-o", tmp_path / "d.tsv", "--device", cpu.id]
    with pytest.warns(UserWarning, match="2 of 4 features, with 20% .* 'skin' loses most, 60%"):
        invoke(*arguments, "--against", tables[1], "--unmatched", tmp_path / "u.tsv")
    assert [line.split("\t") for line in (tmp_path / "u.tsv").read_text().splitlines()] == [
        ["kind", "name", "share", "input"],
        ["feature", "Y\\x1b", "0.15", "table"],
        ["feature", "X", "0.05", "table"],
        ["sample", "gut", "0.2", "table"],
        ["sample", "skin", "0.6", "table"],
        ["sample", "oral", "0", "table"],
        ["sample", "oral", "0", "against"],
    ]
    for taken, cause in ((tables[1], "one of the inputs"), (tmp_path / "d.tsv", "both name")):
        with pytest.raises(InputError, match=cause):
            invoke(*arguments, "--unmatched", taken)


def test_the_public_inputs(data, cpu):
    def distances(table, tree="base.nwk", **options):
        tables = [data / "inputs" / name for name in table.split()]
        with warnings.catch_warnings(action="ignore"):
            return autotune.distances(tables, data / "inputs" / tree, device=cpu, **options).distances

    tables = "taxid_column.tsv total_reads_column.tsv table.qza table.xlsx mothur.shared bracken_combined.tsv"
    cases = [(table,) for table in f"{tables} metadata_rows.tsv long_form.tsv na_rank.csv".split()]
    cases += [("base.tsv", tree) for tree in ("tree.qza", "tree.nex", "tree.nwk.xz")]
    cases += [("taxid_lineage.tsv", "species.nwk"), ("accessions.tsv", "gtdb.nwk"), ("strains.tsv", "strains.nwk")]
    for case in cases:
        assert distances(*case)[np.triu_indices(3, 1)] == pytest.approx([0.2375, 0.446875, 0.5925]), case
    assert distances("S1.txt S2.txt", "species.nwk")[0, 1] == pytest.approx(0.2375)
    assert distances("kraken.report base.tsv")[0, 1] < 1e-7
    one, other = (distances("base.tsv", f"unrooted_{way}.nwk", root="midpoint") for way in "ab")
    assert one == pytest.approx(other)


def test_a_row_of_total_reads_below_the_samples_is_no_sample(save):
    table = save("sample\tC\tD\ngut\t3\t1\nskin\t0\t2\nTotal reads\t3\t3\n")
    assert autotune.distances(table, save(NEWICK, "tree.nwk"), device="cpu").samples == ["gut", "skin"]
