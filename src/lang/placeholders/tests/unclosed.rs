//! A here-document counts as never closed just where bash warns of it.

use std::process::Command;

use super::super::{Language, unclosed_here_document};

const OPENINGS: &[&str] = &[
    "cat <<EOF",
    "cat << EOF > out",
    "cat <<-EOF | sort",
    "cat <<'EOF'",
    "cat <<-\"EOF\"",
    "cat <<\\EOF",
    "cat 3<<E'O'F # it's",
    "cat <<A <<EOF\na\nA",
    "while read -r x; do :; done <<EOF",
    "case a in a) cat;; esac <<EOF",
    "let x=1<<EOF",
    "echo $((1<<2)) $[1<<2] ${a[1<<2]} ${a:1<<2}",
    "((x <<= 1)); a[1<<2]=x; a=([1<<2]=x)",
    "for ((i = 1<<2; i; i--)); do :; done",
    "if ((1<<2)); then :; fi; f() ((1<<2))",
    "echo $(( (1<<2) + $(echo $((1<<2))) ))",
    "cat <<<EOF",
    "echo '<<EOF' \"<<EOF\" \\<\\<EOF $'\\'<<EOF' ${x:-<<EOF} # <<EOF",
    "echo \"$(echo \"<<EOF\")\" \"${x#'<<'}\" `echo '<<EOF'`",
    "awk '{\nprint 1 <<2\n}'",
    "[[ $x =~ (<<EOF) ]]",
    "cat <<A\ncout << x; <<EOF\nA",
    "x=$(cat <<A\nit's <<EOF\nA\n)",
    "x=`cat <<A\na\nA\n`",
];
const ENDINGS: &[&str] = &[
    "",
    "text\n",
    "text\nEOF\n",
    "text\nEOF",
    "EOF\necho more\n",
    "text\n  EOF\n",
    "text\n\tEOF\n",
    "text\nEOF \n",
    "text\nEOF;\n",
    "text\neof\n",
    "text\\\nEOF\n",
    "text\\\\\nEOF\n",
    "\\\nEOF\n",
    "EO\\\nF\n",
    "EOF\ncat <<B\n",
];

#[test]
fn bash_agrees() {
    for script in OPENINGS.iter().flat_map(|opening| ENDINGS.iter().map(move |ending| format!("{opening}\n{ending}"))) {
        let bash = Command::new("bash").args(["-n", "-c", &script]).env("LC_ALL", "C").output().unwrap();
        let warns = String::from_utf8_lossy(&bash.stderr).contains("delimited by end-of-file");
        assert_eq!(unclosed_here_document(Language::Bash, &[&script]).is_some(), warns, "{script}");
    }
}

#[test]
fn what_works_or_is_beyond_the_lexer_passes() {
    let deep = format!("cat <<EOF {}{}\nEOF\n", "$(echo ".repeat(100), ")".repeat(100));
    for script in ["x=$(cat <<EOF\na\nEOF)\n", "cat <<$'EOF'\nEOF\n", "cat <<\"a\\\"b\"\na\"b\n", &deep] {
        assert!(unclosed_here_document(Language::Bash, &[script]).is_none(), "{script}");
    }
    assert!(unclosed_here_document(Language::Python, &["x = 1 <<EOF\n"]).is_none());
}

#[test]
fn a_mistyped_end_is_not_made_good_by_the_next_documents() {
    let is_unclosed = |script| unclosed_here_document(Language::Bash, &[script]).is_some();
    assert!(is_unclosed("cat <<EOF >a\n1\nEOF \nsort a >b\ncat <<EOF >c\n2\nEOF\n"));
    assert!(!is_unclosed("cat <<EOF >inner.sh\n\tcat <<-EOF\n\t1\n\tEOF\n\tcat <<-EOF\n\tEOF\nEOF\n"));
}
