//! Signing checkpoints, and refusing to sign a tree that does not start with what was signed before.

mod examine;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use secrecy::ExposeSecret;
use serde_json::json;
use tokio::sync::Mutex;

use super::tree::{self, Tree};
use super::writer::{Writer, check_reason};
use super::{Checkpoint, SigningKey, Trail, VerifierKey, checkpoint, damaged, nodes, vault};
use crate::store::Part;
use crate::trouble::{SHOW_EVERY, Trouble};
use crate::{Database, Error, ErrorKind, Event, Result};

/// The topic on which a [`Signer`] stages checkpoints for witnesses.
pub const CHECKPOINT_TOPIC: &str = "counterfoil.checkpoints";
pub(super) const RESTART_TYPE: &str = "counterfoil.signing.restarted";
const CHECKPOINT_TYPE: &str = "counterfoil.checkpoint";
/// The bookmark with the size of the last checkpoint that was staged.
const WITNESSED: &str = "witnessed";
/// How often to try a step that another signer may get to first.
pub(super) const TRIES: usize = 200;

/// Signs a trail's checkpoints.
///
/// It signs only a tree that starts with its own last checkpoint and with the one in the database.
/// Any number may share a key, in any number of processes.
///
/// ```
/// # #[tokio::main] async fn main() -> counterfoil::Result<()> {
/// # let folder = tempfile::tempdir().unwrap();
/// # let database = counterfoil::Database::connect(&format!("sqlite://{}/audit.db", folder.path().display())).await?;
/// # database.migrate(&counterfoil::Setup::new()).await?;
/// # let key_file = folder.path().join("counterfoil.key");
/// use counterfoil::trail::{Trail, Trust};
///
/// let trail = Trail::new(&database);
/// let signer = trail.signer(key_file);
/// let trust = Trust { checkpoints: vec![signer.sign().await?], keys: signer.verifier_keys().await? };
/// assert!(trail.verify(&trust, |_, _| {}).await?.intact);
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct Signer {
    trail: Trail,
    key: Key,
    file: Option<PathBuf>,
    outbox: Option<Database>,
    every: Duration,
    last: Arc<Mutex<Option<Checkpoint>>>,
    has_warned: Arc<AtomicBool>,
}

#[derive(Clone, Debug)]
enum Key {
    File(PathBuf),
    Given(SigningKey),
}

/// What was signed before, read before the tree so that none of it can be newer.
struct Past {
    /// The text of the signer's file.
    kept: Option<String>,
    /// The checkpoints in that file and in memory.
    own: Vec<Checkpoint>,
    /// The note in the database.
    stored: Option<String>,
}

impl Trail {
    /// A signer with its key in a file, and its last checkpoint beside it, with `.checkpoint` added to the name.
    ///
    /// The key is made if the trail was never signed, and read again for each checkpoint.
    pub fn signer(&self, key_file: impl AsRef<Path>) -> Signer {
        let path = key_file.as_ref();
        Signer::new(self, Key::File(path.into()))
            .last_checkpoint(vault::with_suffix(path, ".checkpoint"))
    }

    /// A signer with this key. Without [`Signer::last_checkpoint`] it remembers its last checkpoint only in memory.
    pub fn signer_with(&self, key: SigningKey) -> Signer {
        Signer::new(self, Key::Given(key))
    }
}

impl Signer {
    fn new(trail: &Trail, key: Key) -> Signer {
        let (last, has_warned) = Default::default();
        Signer {
            trail: trail.clone(),
            key,
            file: None,
            outbox: None,
            every: Duration::from_secs(5),
            last,
            has_warned,
        }
    }

    /// Sets the file of its last checkpoint. Replicas should share it. If it cannot be written, that is logged.
    pub fn last_checkpoint(self, file: impl Into<PathBuf>) -> Signer {
        Signer { file: Some(file.into()), ..self }
    }

    /// Stages each new checkpoint in this database's outbox, on [`CHECKPOINT_TOPIC`], for a relay to deliver.
    pub fn witnessed_through(self, outbox: &Database) -> Signer {
        Signer { outbox: Some(outbox.clone()), ..self }
    }

    /// Sets how often [`run`](Signer::run) signs a trail that has grown. The default is five seconds.
    pub fn every(self, every: Duration) -> Signer {
        Signer { every: every.max(Duration::from_millis(10)), ..self }
    }

    /// The public halves of its keys, newest first. There are none while it has no key.
    pub async fn verifier_keys(&self) -> Result<Vec<VerifierKey>> {
        Ok(self.read_key().await?.map(|key| key.verifier_keys()).unwrap_or_default())
    }

    /// The last checkpoint in its file.
    pub async fn kept(&self) -> Result<Option<Checkpoint>> {
        Ok(self.read_file().await?.map(|(_, checkpoint)| checkpoint))
    }

    /// Checks that the trail starts with the last checkpoint in its file. It writes nothing.
    pub async fn check(&self) -> Result<()> {
        let Some(kept) = self.kept().await? else { return Ok(()) };
        let mut session = self.trail.database.session().await?;
        let tree = nodes::head(&mut session).await?;
        nodes::require_prefix(&mut session, &kept, &tree).await
    }

    /// A checkpoint of the whole trail. If the trail has not grown, nothing is written.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Damaged`] if the trail does not start with what was signed before, and
    /// [`ErrorKind::Config`] if another key signs it.
    pub async fn sign(&self) -> Result<Checkpoint> {
        self.sign_anew(None).await
    }

    /// Signs with a new key after the old one was lost, or the database lost signed records.
    ///
    /// The break is recorded in the trail. It is refused if this key signed a tree that the trail no longer has.
    pub async fn start_over(&self, operator: &str, reason: &str) -> Result<Checkpoint> {
        check_reason(reason)?;
        let signed = self.sign_anew(Some((operator, reason))).await?;
        self.trouble().show(None).await;
        Ok(signed)
    }

    /// Signs until `stop` completes. While it cannot, it tries again, and the log and [`Trail::status`] tell why.
    pub async fn run(&self, stop: impl Future<Output = ()>) {
        let signing = async {
            let (mut trouble, mut refusal) = (self.trouble(), None);
            loop {
                let error = self.sign().await.err();
                trouble.show(error.as_ref()).await;
                let pause = if error.is_some() { self.every.min(SHOW_EVERY) } else { self.every };
                match error {
                    Some(error) if error.kind() == ErrorKind::Database => _ = trouble.failed(error),
                    Some(error) => {
                        if refusal.replace(error.kind()) != Some(error.kind()) {
                            tracing::error!(%error, "the trail is not being signed");
                        }
                    }
                    None => {
                        trouble.ended();
                        if refusal.take().is_some() {
                            tracing::info!("signing the trail again");
                        }
                    }
                }
                tokio::time::sleep(pause).await;
            }
        };
        tokio::select! {
            () = stop => {}
            () = signing => {}
        }
    }

    /// Adds a new key to the key file. Both sign until the old one is retired.
    pub async fn rotate(&self) -> Result<()> {
        self.change_key(SigningKey::rotated).await
    }

    /// Leaves only the newest key in the key file, once it has signed.
    pub async fn retire(&self) -> Result<()> {
        self.change_key(|key| Ok(key.newest())).await
    }

    fn trouble(&self) -> Trouble {
        Trouble::new(&self.trail.database, "sign the trail").shown_as(Part::Signer, "")
    }

    async fn change_key(&self, change: impl Fn(&SigningKey) -> Result<SigningKey>) -> Result<()> {
        let Key::File(path) = &self.key else {
            return Err(Error::config(
                "the signing key is not in a file; change it where it is kept",
            ));
        };
        self.sign().await?;
        let old = vault::read(path).await?;
        change(&old.as_deref().unwrap_or_default().parse()?)?.save_over(path, old).await?;
        self.sign().await.map(drop)
    }

    async fn sign_anew(&self, starting_over: Option<(&str, &str)>) -> Result<Checkpoint> {
        let mut last = self.last.lock().await;
        for _ in 0..TRIES {
            let (kept, in_file) = self.read_file().await?.unzip();
            let stored =
                self.trail.database.session().await?.bookmark(checkpoint::BOOKMARK).await?;
            let mut past = Past {
                kept,
                own: in_file.into_iter().collect(),
                stored: stored.map(|(_, note)| note),
            };
            let is_new = past.kept.is_none() && past.stored.is_none() && last.is_none();
            let key = self.key(is_new || starting_over.is_some()).await?;
            let is_ours =
                |checkpoint: &Checkpoint| checkpoint.signed_by(&key.verifier_keys()) == Some(true);
            past.own.extend(last.clone().filter(is_ours));
            let stored = past.stored.as_deref().map(checkpoint::stored).transpose();
            let stored = match starting_over {
                None => stored?,
                Some(_) => {
                    past.own.retain(is_ours);
                    stored.ok().flatten().filter(is_ours)
                }
            };
            if stored.as_ref().is_some_and(|stored| !is_ours(stored) && !past.own.contains(stored))
            {
                return Err(Error::config(
                    "this trail is signed by another key; set `signing_key` to it, with the new one before it for a rotation. \
                     If it is lost, run `counterfoil trail checkpoint --start-over`",
                ));
            }
            let mut tree = self.tree_after(&past, stored.as_ref()).await?;
            if let Some((operator, reason)) = starting_over {
                tree = self.record_break(&past, &key, operator, reason).await?;
            }
            let is_whole = |stored: &Checkpoint| {
                let mut keys = key.verifier_keys().into_iter();
                stored.size() == tree.size()
                    && keys.all(|key| stored.signed_by(&[key]) == Some(true))
            };
            let signed = stored.filter(is_whole).unwrap_or_else(|| Checkpoint::sign(&key, &tree));
            // It is remembered before anyone else can see it.
            if self.keep(&past, &signed).await {
                *last = Some(signed.clone());
                if self.store(&past, &signed).await? {
                    return self.announce(&signed).await.map(|()| signed);
                }
            }
            give_way().await;
        }
        Err(Error::new(ErrorKind::Database, "other signers kept getting there first; try again"))
    }

    /// The tree, if it starts with all that was signed.
    async fn tree_after(&self, past: &Past, stored: Option<&Checkpoint>) -> Result<Tree> {
        let mut session = self.trail.database.session().await?;
        let tree = nodes::head(&mut session).await?;
        if let Some(stored) = stored {
            nodes::require_prefix(&mut session, stored, &tree).await?;
        }
        for own in past.own.iter().filter(|own| Some(*own) != stored) {
            let error = match nodes::require_prefix(&mut session, own, &tree).await {
                Err(error) if error.kind() == ErrorKind::Damaged => error,
                other => {
                    other?;
                    continue;
                }
            };
            drop(session);
            if stored.is_none() {
                return Err(damaged(format_args!(
                    "{error}. If this is another trail, give it a `signing_key` of its own"
                )));
            }
            // With it in the database, `status` shows the damage, and replicas that never saw it stop too.
            self.store(past, own).await?;
            return Err(error);
        }
        Ok(tree)
    }

    async fn record_break(
        &self,
        past: &Past,
        key: &SigningKey,
        operator: &str,
        reason: &str,
    ) -> Result<Tree> {
        let key = key.verifier_keys()[0].to_string();
        let data = json!({ "reason": reason, "key": key, "stored_checkpoint": past.stored, "kept_checkpoint": past.kept });
        let mut writer = Writer::begin(&self.trail.database).await?;
        writer.note(RESTART_TYPE, operator, &data).await?;
        writer.session.set_reached(WITNESSED, 0).await?;
        let tree = nodes::head(&mut writer.session).await?;
        writer.session.commit().await.map(|()| tree)
    }

    /// False if another signer changed the file first.
    async fn keep(&self, past: &Past, signed: &Checkpoint) -> bool {
        let note = signed.to_string();
        let Some(path) = self.file.as_ref().filter(|_| past.kept.as_ref() != Some(&note)) else {
            return true;
        };
        vault::swap(path, past.kept.clone(), note.into(), 0o644).await.unwrap_or_else(|error| {
            if !self.has_warned.swap(true, Ordering::Relaxed) {
                tracing::warn!(
                    %error, file = %path.display(),
                    "the last checkpoint is kept only in memory; set `last_checkpoint` to a file that can be written, or send checkpoints to a witness"
                );
            }
            true
        })
    }

    /// False if another signer changed the stored checkpoint first.
    async fn store(&self, past: &Past, signed: &Checkpoint) -> Result<bool> {
        let (old, note) = (past.stored.as_deref().unwrap_or_default(), signed.to_string());
        if old == note {
            return Ok(true);
        }
        let mut session = self.trail.database.begin().await?;
        let now = session.now_us().await?;
        let swapped = session.swap_bookmark(checkpoint::BOOKMARK, old, now, &note).await?;
        session.commit().await.map(|()| swapped)
    }

    async fn announce(&self, signed: &Checkpoint) -> Result<()> {
        let Some(outbox) = &self.outbox else { return Ok(()) };
        let mut session = self.trail.database.session().await?;
        let witnessed = session.reached(WITNESSED).await?;
        // A checkpoint may come back into the trail as an event. That alone must not cause the next.
        if !session.has_other_than(CHECKPOINT_TYPE, witnessed..signed.size()).await? {
            return Ok(());
        }
        drop(session);
        let hash = tree::leaf_hash(signed.to_string().as_bytes());
        let id = format!(
            "checkpoint-{}-{:02x}{:02x}{:02x}{:02x}",
            signed.size(),
            hash[0],
            hash[1],
            hash[2],
            hash[3]
        );
        let event = Event::new(CHECKPOINT_TYPE)
            .topic(CHECKPOINT_TOPIC)
            .id(id)
            .entity(signed.origin())
            .json(signed)?;
        let mut session = outbox.begin().await?;
        session.stage(&[event]).await?;
        session.commit().await?;
        drop(session);
        outbox.nudge();
        let mut session = self.trail.database.begin().await?;
        session.set_reached(WITNESSED, signed.size()).await?;
        session.commit().await
    }

    async fn read_file(&self) -> Result<Option<(String, Checkpoint)>> {
        let Some(path) = &self.file else { return Ok(None) };
        let Some(text) = vault::read(path).await? else { return Ok(None) };
        let checkpoint = text
            .parse()
            .map_err(|_| damaged(format_args!("{} is not a checkpoint", path.display())))?;
        Ok(Some((text, checkpoint)))
    }

    async fn read_key(&self) -> Result<Option<SigningKey>> {
        match &self.key {
            Key::Given(key) => Ok(Some(key.clone())),
            Key::File(path) => {
                let text = vault::read(path).await?.map(secrecy::SecretString::from);
                let key = text.map(|text| text.expose_secret().parse()).transpose();
                key.map_err(|error| Error::config(format_args!("{}: {error}", path.display())))
            }
        }
    }

    async fn key(&self, may_make: bool) -> Result<SigningKey> {
        let path = match (self.read_key().await?, &self.key) {
            (Some(key), _) => return Ok(key),
            (None, Key::File(path)) => path,
            (None, Key::Given(key)) => return Ok(key.clone()),
        };
        if !may_make {
            return Err(Error::config(format_args!(
                "this trail has been signed, but its key is not at {}; put it there or set `signing_key`. \
                 If it is lost, run `counterfoil trail checkpoint --start-over`",
                path.display()
            )));
        }
        let key = SigningKey::generate(None)?;
        if let Err(error) = key.save(path).await {
            // Another process may have made it first.
            return self.read_key().await?.ok_or(error);
        }
        tracing::info!(file = %path.display(), key = %key.verifier_keys()[0], "made the trail's signing key");
        Ok(key)
    }
}

pub(super) async fn give_way() {
    tokio::time::sleep(Duration::from_millis(fastrand::u64(5..50))).await;
}
