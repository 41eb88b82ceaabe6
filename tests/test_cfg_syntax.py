import json

import pytest
from harness import DATA
from hypothesis import given
from hypothesis import strategies as st

from streamhub.formats.cfg.numbers import convert
from streamhub.formats.cfg.parser import parse_cfg, read_cfg
from streamhub.formats.cfg.tree import MAX_DEPTH, MAX_FILE_BYTES, Block, CfgError

CFG = DATA / "cfg"
# Where the real parser has an accident, ours builds what the author meant.
MEANT = {
    "12_bom_joins_first_name": {"A": "1", "B": "2"},
    "13_bare_comment_eats_next_line": {"A": "1", "Lost": "2", "B": "3", "Kept": "4"},
    "14_dotted_names": {"Leaf.With.Dots": "1", "A": {"B": {"C": "1"}}, "After": "2"},
    "15_expressions": {"N": 4, "Twice": "N * (uint32) 2", "Sum": "1 + 2"},
    "08_bom_then_comment": {"A": "1"},
}
FAULTS = {
    "16_unterminated_string": ":2: the string .* is never closed",
    "01_empty_block": ":2: Signals: .* no empty",
    "02_duplicate_block": ":2: A: .* already used on line 1",
    "03_mixed_vector": ":1: A: .* cannot mix",
    "04_ragged_matrix": ":1: A: .* equally long",
    "05_include": ":1: #include needs the C preprocessor",
    "06_missing_brace": ":1: A: its { is never closed",
    "07_extra_brace": ":2: '}' is not expected",
    "09_cast_out_of_range": ":1: A: '300' cannot be cast to uint8",
    "10_number_as_name": ":1: the number 1 cannot be a name",
    "11_missing_value": ":2: Name: has no value",
    "12_hash_comment": ":1: # does not start a comment",
}


def parse(text):
    return parse_cfg(text.encode(), "f.cfg")


def plain(block):
    return {name: plain(n) if isinstance(n, Block) else n.value for name, n in block.entries.items()}


@pytest.mark.parametrize("path", sorted(CFG.glob("*/*.cfg")), ids=lambda path: path.stem)
def test_each_fixture_gives_the_real_parsers_tree_or_its_cause(path):
    if path.stem in FAULTS:
        with pytest.raises(CfgError, match=path.name + FAULTS[path.stem]):
            read_cfg(path)
        return
    real = json.loads(path.with_suffix(".json").read_bytes())
    root = read_cfg(path)
    assert json.dumps(plain(root)) == json.dumps(MEANT.get(path.stem) or real["tree"])
    casts = {name: node.type for name, node in root.entries.items() if getattr(node, "type", None)}
    assert casts == real.get("types", {})


def test_numbers_convert_as_marte2_reads_them():
    real = json.loads((CFG / "accepted/06_numbers.json").read_bytes())
    for name, expected in real["read_as"].items():
        assert {type_: convert(real["tree"][name], type_) for type_ in expected} == expected, name


@pytest.mark.parametrize("cast", ["(uint8) -1", "(int32) 1.5", "(bool) 1", "(char8) a", "(float32) 1e39"])
def test_a_cast_that_marte2_rejects_is_rejected(cast):
    with pytest.raises(CfgError, match="cannot be cast"):
        parse(f"A = {cast}")


@pytest.mark.parametrize("vector", ['{1 "2"}', "{1 .5}", "{1 127.0.0.1}", "{{{1}}}", "{{A = 1}}", "{{1} 2}"])
def test_a_vector_that_marte2_rejects_is_rejected(vector):
    with pytest.raises(CfgError, match=r"f\.cfg:1"):
        parse(f"A = {vector}")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_files_load_however_an_editor_saved_them(encoding, newline):
    text = '// µ\nA = "µs" // unit\nB = { C = 2 }\n'.replace("\n", newline)
    assert plain(parse_cfg(text.encode(encoding), "f.cfg")) == {"A": "µs", "B": {"C": "2"}}


def test_another_encoding_is_an_error_only_in_a_value_that_is_used():
    root = parse_cfg('// 20 °C\nA = 1\nUnit = "µs"'.encode("cp1252"), "f.cfg")
    assert root.text("A") == "1"
    with pytest.raises(CfgError, match=r"f\.cfg:3: Unit: .* save the file as UTF-8"):
        root.text("Unit")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("X = 0\nA = “Power supply”\nB = 1", ":2: .*typographic quotes"),
        ("X = 0\nA = “PSU”", ":2: A: .*typographic quotes"),
        ('X = 0\nA = "PSU”\nB = 1', ":2: .*never closed: typographic quotes"),
        ("A = 'PSU'", ":1: A: .*single quotes"),
        ("A = 1;", ":1: A: .*semicolon"),
        ('A = "x";\nB = 1', ":1: .*semicolon"),
        ("A = \xa0x", ":1: A: .*invisible character"),
        ('A = "C:\\data\\"\nB = "x"', ":1: .*backslash escapes the quote"),
        ('A = "open\nB = "x"\nC = 1', ":1: the string '\"open' is never closed"),
        ("A = 1,5\nB = 2", ":1: '5' is not followed by ="),
        ("A =\nB = 2", ":1: A: has no value"),
        ('N = (uint32) 4\nA = (uint32|"N * 2")', ":2: A: the hub does not evaluate"),
        ("A = 1\n\0\0", ":2: .*not a text file"),
    ],
)
def test_a_slip_is_named_with_its_line(text, message):
    with pytest.raises(CfgError, match=message):
        parse(text).text("A")


def test_dotted_blocks_that_follow_each_other_share_their_parent():
    assert plain(parse("A.B = {X = 1} A.C = {X = 2}")) == {"A": {"B": {"X": "1"}, "C": {"X": "2"}}}


def test_nesting_is_accepted_up_to_the_limit():
    def nested(depth):
        return "A = {" * depth + "M = {{1}}" + "}" * depth

    assert parse(nested(MAX_DEPTH)).block("A")
    for text in (nested(MAX_DEPTH + 1), nested(1_000_000), "A." * 100_000 + "B = { C = 1 }"):
        with pytest.raises(CfgError, match="limit of 64"):
            parse(text)


def test_size_is_accepted_up_to_the_limit():
    assert plain(parse("A = 1".ljust(MAX_FILE_BYTES))) == {"A": "1"}
    with pytest.raises(CfgError, match="limit of 16 MiB"):
        parse("A = 1".ljust(MAX_FILE_BYTES + 1))


def quoted(text):
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'


def written(tree):
    if isinstance(tree, dict):
        return "{" + " ".join(f"{quoted(name)}={written(value)}" for name, value in tree.items()) + "}"
    return "{" + " ".join(map(quoted, tree)) + "}" if isinstance(tree, list) else quoted(tree)


texts = st.text(st.characters(codec="utf-8", exclude_characters="\0."), max_size=6)
trees = st.recursive(
    texts | st.lists(texts, min_size=1), lambda inner: st.dictionaries(texts, inner, min_size=1), max_leaves=8
)


@given(trees)
def test_any_tree_survives_being_written_and_read(tree):
    assert plain(parse(f"Root = {written(tree)}")) == {"Root": tree}


@given(st.lists(st.sampled_from([*'={}()|",\\\n ', "A", "A.B", "1", "//", "/*", "*/", "uint8"]), max_size=20))
def test_any_text_gives_a_tree_or_one_line(pieces):
    try:
        assert isinstance(parse("".join(pieces)), Block)
    except CfgError as error:
        assert str(error).startswith("f.cfg:") and "\n" not in str(error)
