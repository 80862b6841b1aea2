// Why a run or a step failed, in plain words, by its code.

import { t } from "./words.js";

const OF_A_RUN = {
  cancelled: t("It was stopped before it finished."),
  terminated: t("An operator ended it."),
  erased: t("Its content has been erased."),
  pruned: t("Its content is no longer kept."),
  max_iterations: t("It reached its limit of model calls."),
  max_tool_calls: t("It reached its limit of tool calls."),
  max_total_tokens: t("It reached its limit of tokens."),
  max_cost: t("It could not stay within its limit of cost."),
  no_price: t("It has a limit of cost, and a model with no known price."),
  max_seconds: t("It reached its limit of time."),
  unknown_agent: t("No worker has this agent."),
  model_failed: t("No model gave a reply."),
  recovery_exhausted: t("The model's reply kept breaking off."),
  invalid_output: t("The model's answer was not in the required form."),
  instruction_failed: t("The agent's instruction could not be prepared."),
  middleware_failed: t("One of the application's hooks failed."),
  other_store: t("Its worker uses another database."),
  store_behind: t("The database has lost part of it, so its actions may be done."),
  store_error: t("The database could not store it."),
  error: t("The call failed."),
  blocked: t("A rule or a check did not allow it."),
  denied: t("It was not approved."),
  unknown: t("It may or may not have happened."),
};

/** The kinds of a call's result, and the states of a model's attempt. */
const OF_A_STEP = {
  ...OF_A_RUN,
  transient: t("The model was busy or out of reach, or its reply broke off."),
  permanent: t("The model's provider refused the request, or its reply could not be used."),
  adjusted: t("The model's provider refused a part of the request, which was then changed."),
  postponed: t("No model gave a reply, so it was put off."),
  interrupted: t("It failed or broke off before it finished."),
  tool_error: t("The tool declined, and changed nothing."),
  tool_failed: t("The tool failed, and changed nothing."),
  unknown_tool: t("There is no such tool."),
  invalid_arguments: t("Its arguments did not fit the tool."),
  sub_agent_failed: t("The agent that took this task failed."),
  max_depth: t("Too many agents had passed the task on."),
  too_late: t("It was too late to take the call back."),
  invalid_result: t("Its result could not be read."),
  result_too_large: t("Its result was too large."),
  duplicate: t("Another call has the same action."),
  expired: t("Nobody approved it in time."),
  withdrawn: t("It was taken back before it started."),
  in_doubt: OF_A_RUN.unknown,
  outcome_unknown: OF_A_RUN.unknown,
};

const among = (reasons) => (code) =>
  Object.hasOwn(reasons, code) ? reasons[code] : t("Something went wrong.");

export const whyItEnded = among(OF_A_RUN);

export const whyItFailed = among(OF_A_STEP);
