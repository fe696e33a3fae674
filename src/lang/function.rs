//! The built-in functions: their names and how they are called.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Function {
    Table,
    Lines,
    Text,
    Json,
    Glob,
    Match,
    Range,
    Len,
    Enumerate,
    Zip,
    Items,
    Chunks,
    Group,
    Unique,
    Flatten,
    Sum,
    Sort,
    Min,
    Max,
    Str,
    Int,
    Float,
    File,
    Dir,
    Name,
    Stem,
    Parent,
    Size,
    Replace,
    Split,
    Join,
    Pad,
    Env,
    Fileset,
    Listfile,
    Ok,
    Temp,
    Optional,
    Raw,

    // A workflow can't name these. Checking inserts them.
    /// `group` in a `for`, which need not wait for rows that belong to other groups.
    GroupAsKnown,
    /// `optional` in an output.
    OptionalOutput,
    /// The paths of an input.
    InputFiles,
}

pub struct Signature {
    pub function: Function,
    pub name: &'static str,
    pub least: usize,
    pub most: usize,
    /// A bool that may be given by name, and becomes the last operand.
    pub flag: Option<&'static str>,
    pub usage: &'static str,
}

const fn signature(
    function: Function,
    name: &'static str,
    least: usize,
    most: usize,
    usage: &'static str,
) -> Signature {
    Signature { function, name, least, most, flag: None, usage }
}

const MANY: usize = usize::MAX;

pub static SIGNATURES: [Signature; 39] = [
    signature(Function::Table, "table", 1, 1, "table(file)"),
    signature(Function::Lines, "lines", 1, 1, "lines(file)"),
    signature(Function::Text, "text", 1, 1, "text(file)"),
    signature(Function::Json, "json", 1, 1, "json(file)"),
    Signature {
        flag: Some("empty"),
        ..signature(Function::Glob, "glob", 1, 2, "glob(pattern) or glob(folder, pattern)")
    },
    Signature { flag: Some("empty"), ..signature(Function::Match, "match", 1, 2, "match(\"data/<id>.fq\")") },
    signature(Function::Range, "range", 1, 3, "range(n), range(a, b) or range(a, b, stride)"),
    signature(Function::Len, "len", 1, 1, "len(list)"),
    signature(Function::Enumerate, "enumerate", 1, 1, "enumerate(list)"),
    signature(Function::Zip, "zip", 2, MANY, "zip(list, list)"),
    signature(Function::Items, "items", 1, 1, "items(record)"),
    signature(Function::Chunks, "chunks", 2, 2, "chunks(list, size)"),
    signature(Function::Group, "group", 2, 2, "group(list, .key)"),
    signature(Function::Unique, "unique", 1, 1, "unique(list)"),
    signature(Function::Flatten, "flatten", 1, 1, "flatten(list)"),
    signature(Function::Sum, "sum", 1, 1, "sum(list)"),
    Signature { flag: Some("reverse"), ..signature(Function::Sort, "sort", 1, 2, "sort(list) or sort(list, .key)") },
    signature(Function::Min, "min", 1, MANY, "min(list), min(list, .key) or min(a, b)"),
    signature(Function::Max, "max", 1, MANY, "max(list), max(list, .key) or max(a, b)"),
    signature(Function::Str, "str", 1, 1, "str(value)"),
    signature(Function::Int, "int", 1, 1, "int(value)"),
    signature(Function::Float, "float", 1, 1, "float(value)"),
    signature(Function::File, "file", 1, 1, "file(path)"),
    signature(Function::Dir, "dir", 1, 1, "dir(path)"),
    signature(Function::Name, "name", 1, 1, "name(path)"),
    signature(Function::Stem, "stem", 1, 1, "stem(path)"),
    signature(Function::Parent, "parent", 1, 1, "parent(path)"),
    signature(Function::Size, "size", 1, 1, "size(file)"),
    signature(Function::Replace, "replace", 3, 3, "replace(text, old, new)"),
    signature(Function::Split, "split", 1, 2, "split(text, separator)"),
    signature(Function::Join, "join", 2, 2, "join(list, separator)"),
    signature(Function::Pad, "pad", 2, 2, "pad(n, width)"),
    signature(Function::Env, "env", 1, 2, "env(\"HOME\") or env(name, fallback)"),
    signature(Function::Fileset, "fileset", 2, 2, "fileset(prefix, endings)"),
    signature(Function::Listfile, "listfile", 1, 1, "listfile(list)"),
    signature(Function::Ok, "ok", 1, 1, "ok(step)"),
    signature(Function::Temp, "temp", 1, 1, "temp(path)"),
    signature(Function::Optional, "optional", 1, 1, "optional(path)"),
    signature(Function::Raw, "raw", 1, 1, "raw(text)"),
];

impl Function {
    /// Whether its second operand is worked out for each item of its first.
    pub fn takes_key(self) -> bool {
        matches!(self, Self::Group | Self::GroupAsKnown | Self::Sort | Self::Min | Self::Max)
    }

    /// Whether it marks an output as temporary or optional.
    pub fn marks_output(self) -> bool {
        matches!(self, Self::Temp | Self::OptionalOutput)
    }
}
