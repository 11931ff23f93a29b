//! The examples in docs/trail-formats.md, which were made without this library.

use super::*;

/// The text of the page's code block that starts with `start`.
fn block(start: &str) -> String {
    let page = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/trail-formats.md");
    let page = std::fs::read_to_string(page).unwrap();
    let mut blocks = page.split("```").filter_map(|block| Some(block.split_once('\n')?.1));
    blocks.find(|block| block.starts_with(start)).expect(start).to_owned()
}

#[test]
fn the_documented_export_checkpoints_and_proofs_verify() {
    let key: SigningKey = block("PRIVATE+KEY+").parse().unwrap();
    assert_eq!(key.verifier_keys()[0].to_string(), block("example.com/audit+").trim());
    let [old, new] =
        [1, 3].map(|size| block(&format!("example.com/audit\n{size}\n")).parse().unwrap());
    let outside = Trust { checkpoints: vec![old, new], keys: key.verifier_keys() };
    let report = verify_lines(&[block("{\"index\":0")], &outside);
    assert!(report.intact && (report.signed, report.erased) == (3, 1), "{report:?}");
    for proof in ["c2sp.org/tlog-proof@v1", "old 1"] {
        let report = verify_lines(&[block(proof)], &outside);
        assert!(report.proved.is_some(), "{report:?}");
    }
}
