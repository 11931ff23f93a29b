//! A sample approval workflow across three services, for the demo, drills and tests.

/// The services. Each has a database and an outbox of its own.
pub const SERVICES: [&str; 3] = ["auth", "forms", "tasks"];

/// The table in which each service keeps its business state, on PostgreSQL or SQLite.
pub const CREATE_TABLE: &str =
    "CREATE TABLE IF NOT EXISTS things (entity text PRIMARY KEY, state text NOT NULL)";

/// A step's business change. Its parameters are the entity and the state.
pub const CHANGE: &str =
    "INSERT INTO things VALUES ($1, $2) ON CONFLICT (entity) DO UPDATE SET state = excluded.state";

/// One business change, and the event that goes with it.
#[derive(Clone, Debug)]
pub struct Step {
    /// Which of [`SERVICES`] makes it.
    pub service: usize,
    /// The event's type.
    pub r#type: &'static str,
    /// What it changes.
    pub entity: String,
    /// The state that it leaves the entity in.
    pub state: &'static str,
    /// Who does it.
    pub actor: &'static str,
    /// The same for all steps of one workflow.
    pub correlation_id: String,
    /// The event's data, as JSON.
    pub data: String,
}

/// The seven steps of one workflow: from signing in to the approval of a task.
pub fn workflow(number: usize) -> [Step; 7] {
    let step = |service, r#type, kind, state, actor, data| Step {
        service,
        r#type,
        entity: format!("{kind}/{number}"),
        state,
        actor,
        correlation_id: format!("workflow-{number}"),
        data,
    };
    [
        step(0, "auth.url_generated", "login", "open", "manager", r#"{"expires_in":600}"#.into()),
        step(
            1,
            "form.created",
            "form",
            "published",
            "manager",
            r#"{"title":"Supplier check"}"#.into(),
        ),
        step(
            2,
            "template.created",
            "template",
            "active",
            "manager",
            format!(r#"{{"form":{number}}}"#),
        ),
        step(2, "task.created", "task", "new", "manager", format!(r#"{{"template":{number}}}"#)),
        step(2, "task.assigned", "task", "assigned", "manager", r#"{"to":"inspector"}"#.into()),
        step(2, "task.submitted", "task", "submitted", "inspector", r#"{"findings":0}"#.into()),
        step(2, "task.approved", "task", "approved", "approver", r#"{"level":2}"#.into()),
    ]
}
