import pytest

from reprobook import InputError
from reprobook.data import read_edges

NODES = ["rain", "wet", "café"]
EDGES = [("rain", "wet"), ("wet", "café")]
PLAIN = "rain,wet\nwet,café\n"

FORMS = {
    "plain": PLAIN,
    "from, to": "from,to\n" + PLAIN,
    "decorated header": "Source Node;target_id\n" + PLAIN.replace(",", ";"),
    "swapped header": "effect\tcause\nwet\train\ncafé\twet\n",
    "swapped header in a comment": "# child parent\nwet,rain\ncafé,wet\n",
    **{
        header: f"{header}\nwet,rain\ncafé,wet\n"
        for header in (
            "variable,depends_on",
            "variable,depends_on,",
            "variable,depends_on,note",
            "node,caused by",
            "node,parents",
            "outcome,predictor",
            "dependent,independent",
            "to_col,from_col",
            "# columns: child, parent",
            "# target source weight",
            "# node depends on",
        )
    },
    "one telling word": "node,children\n" + PLAIN,
    "prose": "# converted to CSV from Excel\n# target variable\n" + PLAIN,
    "markdown": "| from | to |\n|---|-|\n| rain | wet |\n| wet | café |\n",
    "further columns": ",parent,child,weight\n0,rain,wet,0.5\n1,wet,café,\n",
    "title and header": "My graph\nfrom,to\n" + PLAIN,
    "title and gap": "My graph\n\n" + PLAIN,
    "spaces": "rain   wet\n wet café\n",
    "networkx": "rain wet {}\nwet café {'weight': 1, 'sign': -1}\n",
    "quotes and comments": '# a, b\n"rain", "wet" # sure\n\n// c\nwet,café  # -> less so\n',
    "spreadsheet": "sep=;\r\nrain;wet;\r\n;;\r\nwet;café;\r\n".encode("cp1252"),
    "utf-16": PLAIN.encode("utf-16"),
    "decomposed accent": PLAIN.replace("é", "e\u0301"),
    "repeats": f"from,to\n{PLAIN}from,to\n{PLAIN}",
    "arrows": "rain -> wet\nwet->café;\n",
    "other arrows": "cause => effect\n- rain → wet\n- café <- wet\n",
    "chain": '"rain" --> wet --> "café"\n',
    "tetrad": "Graph Nodes:\nrain;wet;café\n\nGraph Edges:\n1. rain --> wet dd nl\n"
    "2. wet --> café\n\nGraph Attributes:\nBIC: 3\n",
}


@pytest.fixture
def read(tmp_path):
    def read(content, nodes=None):
        path = tmp_path / "edges.txt"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_edges(path, nodes=nodes)

    return read


@pytest.mark.parametrize("nodes", [None, NODES])
@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_edges(read, form, nodes):
    assert read(FORMS[form], nodes) == EDGES


@pytest.mark.parametrize(
    ("content", "nodes", "edges"),
    [
        ("von,nach\n" + PLAIN, NODES, EDGES),
        ("By,Ann\nfrom,to\n" + PLAIN, NODES, EDGES),
        ("affected,cause\nwet,rain\n", NODES, EDGES[:1]),
        ("My graph\nrain -> wet\n", NODES, EDGES[:1]),
        ("source,target\n", ["source", "target"], [("source", "target")]),
        ("source,target\nx,target\n", ["x", "target"], [("x", "target")]),
        ("#1,#2\n", ["#1", "#2"], [("#1", "#2")]),
        ("Graph of the street:\nrain -> wet\n", NODES, EDGES[:1]),
        ("My new graph\nrain,wet\n", NODES, EDGES[:1]),
        ("Graph Edges: rain --> wet\nGraph Attributes:\nBIC: 3\nwet --> café\n", None, EDGES),
        ("dose,outcome\nage,dose\n", None, [("dose", "outcome"), ("age", "dose")]),
        (
            "predictor -> outcome\nx -> outcome\n",
            None,
            [("predictor", "outcome"), ("x", "outcome")],
        ),
        ("id -> target\n", None, [("id", "target")]),
        ("007,1\n", None, [("007", "1")]),
        ("red light -> x-ray\n", None, [("red light", "x-ray")]),
        ('"red light" "a, b"\n', None, [("red light", "a, b")]),
    ],
)
def test_hard_cases(read, content, nodes, edges):
    assert read(content, nodes) == edges


@pytest.mark.parametrize(
    ("content", "nodes", "message"),
    [
        ("rain,wet\n\nwet,cafe\n", NODES, r"Line 3: Unknown node 'cafe'\. Did you mean 'café'"),
        ("rain,sun\nwet,café\n", NODES, "Line 1: Unknown node 'sun'"),
        ("Rainn,wett\nwet,café\n", NODES, "Line 1: Unknown node 'Rainn'"),
        ("from,to\nsun,dry\nrain,wet\n", NODES, "Line 2: Unknown node 'sun'"),
        ("x,y\n" + PLAIN, NODES, "Line 1 .* which column holds the parents"),
        *[
            (f"{header}\n{PLAIN}", nodes, "Line 1 .* which column holds the parents")
            for header in ("node,causes", "source,depends on")
            for nodes in (None, NODES)
        ],
        ("# the child first, then its parent\n" + PLAIN, NODES, "Line 1 .* direction in doubt"),
        ("# from, to\n# child, parent\n" + PLAIN, NODES, "Line 2 .* direction in doubt"),
        *[
            (f"{first}\nwet -> café\n", NODES, "Line 1 .* not an edge")
            for first in ("rain>wet", "rain-wet", "Rain➔Wet", "rainn>wett", "rain_wet")
        ],
        ("a b, c d\nc d -> e\n", ["a b", "c d", "e"], "Line 1 .* not an edge"),
        *[
            (f"{first}\n\nwet,café\nrain,café\n", nodes, "Line 1 .* not a pair")
            for first in ("rain;wet", "rain -> wet")
            for nodes in (None, NODES)
        ],
        ("rain;wet\nfrom,to\nwet,café\n", NODES, "Line 2 .* header or an edge"),
        ("rain -> wet\n\nGraph part two:\nwet -> café\n", NODES, "Line 3 .* not an edge"),
        ("rain wet\nwet,café\n", NODES, "Line 1 .* not a pair"),
        ("a,b\nc\nd,e\n", None, "Line 2 .* not a pair"),
        ("a,b\nc,,0.5\n", None, "Line 2 .* not a pair"),
        (",a,b\na,0,1\nb,0,0\n", None, "Line 2 .* not a pair"),
        ("from,to\na,b,c\n", None, "Line 2 .* does not fit the header"),
        ("from,to\n,a\n", None, "Line 2 .* does not fit the header"),
        ("source,target\ntarget,x\n", None, "Line 1 .* header or an edge"),
        ("a,b\nfrom,to\nc,d\n", None, "Line 2 .* header or an edge"),
        ("a -> b\nc\nd -> e\n", None, "Line 2 .* not an edge"),
        ("a ->\n", None, "Line 1 .* not an edge"),
        ("a -> b, c\n", None, "Line 1 .* several names"),
        *[(f"a {link} b\n", None, "one direction") for link in ("--", "---", "<->", "o->", "o-o")],
        ("from,to\n", None, "no edges"),
        ("# nothing\n", NODES, "no edges"),
        ("", None, "empty"),
    ],
)
def test_refusals_name_the_file_and_the_cause(read, content, nodes, message):
    with pytest.raises(InputError, match=r"edges\.txt: .*" + message):
        read(content, nodes)


@pytest.mark.parametrize("nodes", ["rain", [0, 1]])
def test_nodes_are_names(read, nodes):
    with pytest.raises(InputError, match="nodes must be a list of names"):
        read(PLAIN, nodes)


def test_the_sachs_graph(real_data):
    edges = read_edges(real_data("sachs")["sachs.2005.ground.truth.graph.txt"])
    assert (len(edges), edges[0], edges[-1]) == (20, ("erk", "akt"), ("raf", "mek"))
