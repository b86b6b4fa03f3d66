"""The parsers of sizes and of shape lists."""

import pytest

from autotune.commands.shape_lists import listed
from autotune.errors import InputError
from autotune.formats.sizes import parse_sizes
from autotune.kernels.gemm.family import GEMM


@pytest.mark.parametrize(
    ("text", "sizes"),
    [
        ("1024, 700X600×5000,", [(1024,), (700, 600, 5000)]),
        ("128:384:128", [(128,), (256,), (384,)]),
        ("3:5", [(3,), (4,), (5,)]),
        ("64:600:x3", [(64,), (192,), (576,)]),
    ],
)
def test_sizes(text, sizes):
    assert parse_sizes(text) == sizes


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no size is given"),
        ("-4", "malformed size '-4'"),
        ("4,096", "malformed size '096'"),
        ("1.5", "malformed size '1.5'"),
        ("4:2", "never reaches its end"),
        ("1:9:0", "malformed size '1:9:0'"),
        ("1:9:x1", "never reaches its end"),
        ("1:2:3:4", "malformed size '1:2:3:4'"),
        pytest.param("9" * 5000, "malformed size '999", id="5000 digits"),
        (f"1:{10**17}", "the limit is 100,000"),
    ],
)
def test_bad_sizes(text, message):
    with pytest.raises(InputError, match=message):
        parse_sizes(text)


@pytest.fixture
def read(save):
    return lambda content: listed("gemm", save(content, "shapes.csv"), {})[0]


@pytest.mark.parametrize(
    "content",
    [
        "m,n,k\n1024,2,3\n4,5,6",
        "\ufeffM;N;K\r\n1024;2;3\r\n;;\r\n\r\n4;5;6;\r\n",
        "Shapes, as m, n, k\n\nname\tk\tn\tm\nfirst\t3\t2\t1024\nsecond\t6\t5\t4\n",
        '# comment\n"m", "n", "k"\n"1,024", 2.0, 3\n# another\nm,n,k\n4, 5, 6\n4,5,6\n',
        "m   n k\r1024 2  3\r4 5 6\r",
        "1024,2,3\n4,5,6\n",
        "id,m,n,k\n#1,1.024e+03,2,3\n#2,4,5,6\nTotal,1028,7,9\n",
        "Größen\nm,n,k\n1024,2,3\n4,5,6".encode("cp1252"),
    ],
)
def test_shape_list_dialects(read, content):
    assert read(content) == [GEMM.problem((1024, 2, 3)), GEMM.problem((4, 5, 6))]


def test_rows_override_the_options(read):
    problems = read('m,n,k,Dtype,layout,batch\n2,3,4,Float64,"col,row",5\n2,3,4,,,\n')
    assert problems == [GEMM.problem((2, 3, 4), "float64", layout="col,row", batch=5), GEMM.problem((2, 3, 4))]


def test_blas_columns_are_column_major(read):
    assert read("m,n,k,transA,trans_b\n2,3,4,T,N\n2,3,4,,") == [
        GEMM.problem((3, 2, 4), layout="row,col"),
        GEMM.problem((3, 2, 4)),
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no header"),
        ("m,n,k\n", "no shapes"),
        ("rows,columns,depth\n1,2,3", "no header"),
        ("m,n,k\n1,2,3".encode("utf-16"), "UTF-8"),
        ("m,n,k,m\n1,2,3,4", "m appears twice"),
        ("m,n,k\n1,2,3\n\n1,2", "line 4: k must be"),
        ("m;n;k\n1.000;2;3", "line 2: m must be"),
        ("m,n,k\n1.02E+03,2,3", "line 2: m must be"),
        ("m,n,k\n1,024,2,3", "more cells"),
        ("m,n,k\n1,2,0", "line 2: sizes"),
        ("m,n,k,transA\n1,2,3,maybe", "N or T"),
        ('m,n,k,note\n1,2,3,"open\n4,5,6,x', "cannot read"),
        pytest.param("m,n,k\n" + "1,2,3\n" * 100_001, "100,000", id="too many"),
    ],
)
def test_bad_shape_lists_name_the_cause(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


def test_deepbench(data):
    problems, _ = listed("gemm", data / "shapes" / "deepbench_gemm.csv", {})
    assert problems[0] == GEMM.problem((16, 1760, 1760))
    assert GEMM.problem((7000, 1760, 1760), layout="row,col") in problems
