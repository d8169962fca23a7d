//! The one place where text becomes SQL.

pub fn identifier(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

/// For a session without `NO_BACKSLASH_ESCAPES`, as all of the agent's are.
pub fn literal(text: &str) -> String {
    mysql_async::Value::from(text).as_sql(false)
}

pub fn account(user: &str) -> String {
    format!("{}@'%'", literal(user))
}
