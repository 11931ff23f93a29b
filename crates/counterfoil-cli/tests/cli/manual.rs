//! Completions and man pages, read by bash and groff.

use std::fs;
use std::process::Command;

use crate::support::{Site, assert_mentions};

/// The output of a program that must succeed without a warning.
fn quietly(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    let warnings = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && warnings.is_empty(), "{command:?}: {warnings}");
    String::from_utf8(output.stdout).unwrap()
}

#[tokio::test]
async fn bash_completes_commands_and_options() {
    let site = Site::with("not a config");
    site.write("script", site.ok("completions bash").await);
    let complete = |line: &str| {
        let press_tab = r#"source "$0"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1))
            _counterfoil "$1" "${@: -1}" "${@: -2:1}"; echo "${COMPREPLY[@]}""#;
        let mut bash = Command::new("bash");
        quietly(bash.args(["-c", press_tab]).arg(site.path("script")).args(line.split(' ')))
    };
    assert_eq!(complete("counterfoil outb"), "outbox\n");
    assert_eq!(complete("counterfoil outbox disc"), "discard\n");
    assert_eq!(complete("counterfoil run --unt"), "--until-idle\n");

    for shell in ["zsh", "fish"] {
        assert_mentions(&site.ok(&format!("completions {shell}")).await, &["until-idle"]);
    }
}

#[tokio::test]
async fn each_command_has_a_page_that_renders_without_warnings() {
    let site = Site::with("not a config");
    site.ok("man share/man1").await;
    let folder = site.path("share/man1");
    let groff = || {
        let mut groff = Command::new("groff");
        groff.args(["-man", "-Kutf8", "-Tutf8", "-P-cbou", "-ww"]).current_dir(&folder);
        groff
    };
    for page in fs::read_dir(&folder).unwrap() {
        assert_mentions(&quietly(groff().arg(page.unwrap().path())), &["NAME", "SYNOPSIS"]);
    }
    let discard = quietly(groff().arg("counterfoil-outbox-discard.1"));
    assert_mentions(&discard, &["counterfoil outbox discard", "reason"]);
    assert_eq!(site.ok("man").await, fs::read_to_string(folder.join("counterfoil.1")).unwrap());

    site.run("man counterfoil.toml").await.refused(1, &["cannot write", "counterfoil.toml"]);
}
