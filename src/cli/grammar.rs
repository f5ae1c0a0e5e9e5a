//! kind's parser takes two forms that clap does not: a flag before its subcommand, and `--switch=true`.

use std::ffi::OsString;

use clap::{Arg, Command};

fn find_flag<'a>(command: &'a Command, spelling: &str) -> Option<&'a Arg> {
    let is_meant = |flag: &&Arg| {
        flag.get_long().is_some_and(|long| spelling.strip_prefix("--") == Some(long))
            || flag.get_short().is_some_and(|short| spelling == format!("-{short}"))
    };
    command
        .get_arguments()
        .find(is_meant)
        .or_else(|| command.get_subcommands().find_map(|sub| find_flag(sub, spelling)))
}

/// The same command line, with its subcommands first and its switches bare.
pub fn normalise(root: &Command, mut words: impl Iterator<Item = OsString>) -> Vec<OsString> {
    let (mut path, mut rest, mut command) = (Vec::from_iter(words.next()), Vec::new(), Some(root));
    while let Some(word) = words.next() {
        let text = word.to_string_lossy().into_owned();
        let (spelling, value) = text.split_once('=').map_or((text.as_str(), None), |(flag, value)| (flag, Some(value)));
        match (find_flag(root, spelling).map(|flag| flag.get_action().takes_values()), value) {
            (Some(true), None) => rest.extend([word].into_iter().chain(words.next())),
            (Some(false), Some("true" | "True" | "TRUE" | "t" | "T" | "1")) => rest.push(spelling.into()),
            (Some(false), Some("false" | "False" | "FALSE" | "f" | "F" | "0")) => {}
            (Some(_), _) => rest.push(word),
            _ if text == "--" => rest.extend([word].into_iter().chain(words.by_ref())),
            _ => {
                command = command.and_then(|command| command.find_subcommand(&text));
                if command.is_some() { &mut path } else { &mut rest }.push(word);
            }
        }
    }
    [path, rest].concat()
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    #[test]
    fn subcommands_come_first_and_switches_are_bare() {
        for (line, expected) in [
            ("kind --name load load -q docker-image a", "kind load docker-image --name load -q a"),
            ("kind -v=1 create --retain=true cluster", "kind create cluster -v=1 --retain"),
            ("kind get kubeconfig --internal=false", "kind get kubeconfig"),
            ("rkind delete -f cluster", "rkind delete -f cluster"),
            ("rkind help apply", "rkind help apply"),
            ("rkind stop -- --all=true", "rkind stop -- --all=true"),
        ] {
            let words = super::normalise(&crate::cli::Cli::command(), line.split(' ').map(Into::into));
            assert_eq!(words, Vec::from_iter(expected.split(' ')));
        }
    }
}
