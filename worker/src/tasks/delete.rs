//! Deletes a cluster. A host that is away does not hold that up: it is cleaned when it returns.

use std::time::Duration;

use davit_store::{Job, clusters, queue};
use reqwest::Method;

use super::attempt::{Attempt, Context, Failure, Outcome};

pub async fn run(context: &Context, attempt: &mut Attempt<'_>) -> Outcome {
    attempt.ignore_cancel();
    attempt.step("Withdraw the DNS names", async { Ok(context.cluster.erase().await?) }).await?;
    let remove = async {
        let left = remove_instances(context).await?;
        let mut transaction = context.begin().await?;
        clusters::set_deleted(&mut transaction, context.cluster.id).await?;
        if !left.is_empty() {
            queue::enqueue_once(&mut transaction, context.cluster.id, &Job::Cleanup, "cleanup").await?;
        }
        Ok(davit_store::commit(transaction).await?)
    };
    attempt.step("Remove the members and their data", remove).await
}

pub async fn clean_up(context: &Context, attempt: &mut Attempt<'_>) -> Outcome {
    attempt.ignore_cancel();
    let remove = async {
        let left = remove_instances(context).await?;
        if left.is_empty() { Ok(()) } else { Err(Failure::Transient(left.join("; "))) }
    };
    attempt.step("Remove the members that were out of reach", remove).await
}

/// Returns why each that is left could not be removed.
async fn remove_instances(context: &Context) -> Outcome<Vec<String>> {
    let id = context.cluster.id;
    let members = clusters::members(&mut *context.worker.store.connect().await?, id).await?;
    let path = format!("/instances/{id}");
    let removals = members.values().map(async |member| {
        let link = context.worker.links.to(&member.host, member.agent);
        (member, link.call(Method::DELETE, &path, &(), Duration::from_secs(60)).await)
    });
    let removals = futures::future::join_all(removals.collect::<Vec<_>>()).await;

    let mut left = Vec::new();
    let mut transaction = context.begin().await?;
    for (member, outcome) in removals {
        match outcome {
            Ok(()) => clusters::remove_member(&mut transaction, id, &member.host).await?,
            Err(error) => left.push(error.to_string()),
        }
    }
    if left.is_empty() {
        clusters::release_port(&mut transaction, id).await?;
    }
    davit_store::commit(transaction).await?;
    Ok(left)
}
