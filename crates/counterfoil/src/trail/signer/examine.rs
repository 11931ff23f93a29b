//! Examining the signing key: who can read it, and whether it is this trail's.

use super::{Key, Signer};
use crate::doctor::{Finding, files};
use crate::{ErrorKind, Result};

const CHECK: &str = "signing key";

impl Signer {
    /// Checks the key's file, and that the key and its last checkpoint fit the trail. It makes no key and signs nothing.
    ///
    /// While the trail's database cannot be read, only the files are checked.
    pub async fn examine(&self) -> Vec<Finding> {
        let mut findings = Vec::new();
        if let Key::File(path) = &self.key {
            findings.extend(files::exposed(CHECK, path));
        }
        match self.fit().await {
            Err(error) if matches!(error.kind(), ErrorKind::Database | ErrorKind::Schema) => {}
            Err(error) if error.kind() == ErrorKind::Damaged => {
                findings.push(Finding::of_error(CHECK, error, "run `counterfoil verify`"));
            }
            Err(error) => findings.push(Finding::of_error(
                CHECK,
                error,
                "correct `trail.signing_key`, or let this user read the file",
            )),
            Ok(finding) => findings.push(finding),
        }
        let unwritable =
            self.file.as_ref().and_then(|file| Some((file, files::writable(file).err()?)));
        findings.extend(unwritable.map(|(file, error)| {
            Finding::warning(
                CHECK,
                format_args!("the last checkpoint cannot be kept in {}: {error}", file.display()),
                "set `trail.last_checkpoint` to a file that can be written",
            )
        }));
        findings
    }

    async fn fit(&self) -> Result<Finding> {
        let lost = "if it is lost, run `counterfoil trail checkpoint --start-over`";
        let keys = self.verifier_keys().await?;
        self.check().await?;
        // As when it signs: its own last checkpoint may be by a key that has since been retired.
        let (kept, stored) = (self.kept().await?, self.trail.checkpoint().await?);
        Ok(match (&self.key, &stored) {
            (Key::File(path), None) if keys.is_empty() && kept.is_none() => {
                match files::writable(path) {
                    Ok(()) => Finding::ok(
                        CHECK,
                        format_args!("there is none yet; `run` makes {}", path.display()),
                    ),
                    Err(error) => Finding::failure(
                        CHECK,
                        format_args!(
                            "there is none, and {} cannot be made: {error}",
                            path.display()
                        ),
                        "set `trail.signing_key` to a path in a folder that this user can write to",
                    ),
                }
            }
            (Key::File(path), _) if keys.is_empty() => Finding::failure(
                CHECK,
                format_args!("the trail has been signed, but its key is not at {}", path.display()),
                format_args!("put it there, or set `trail.signing_key`; {lost}"),
            ),
            (_, None) => Finding::ok(CHECK, "it has not signed the trail yet"),
            (_, Some(last)) if last.signed_by(&keys) == Some(true) || kept == stored => {
                Finding::ok(CHECK, "it goes on from the trail's last checkpoint")
            }
            _ => Finding::failure(
                CHECK,
                "another key signs this trail",
                format_args!("set `trail.signing_key` to that key; {lost}"),
            ),
        })
    }
}
