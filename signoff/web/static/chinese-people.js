export default {
  " {name} asked for it, and so does not count.": "{name} 是发起人，因此不计在内。",
  "; {who} may stand in": "；{who} 可以代签",
  "Another call of this tool, {names}, was denied.": "此工具的另一次调用 {names} 已被拒绝。",
  "Asked again, because a name like its own was taken since it was approved.":
    "批准之后出现了名称相近的操作，因此再次请求审批。",
  "Asked again, because its approval does not answer {quoted}.":
    "之前的批准不满足 {quoted}，因此再次请求审批。",
  "Asked again, because its arguments have changed since it was approved.":
    "批准之后参数有了变化，因此再次请求审批。",
  "Asked again, because the standing approval of {names} no longer covers it.":
    "{names} 的预先授权已不再适用，因此再次请求审批。",
  "Asked again, because the tool's own approvers are now needed too.":
    "现在还需要此工具自己的审批人，因此再次请求审批。",
  "Asked again, because what it says has changed since it was approved.":
    "批准之后内容有了变化，因此再次请求审批。",
  Before: "之前",
  "Edited by {names}.": "已由 {names} 修改。",
  "Its name is nearly that of another action, so it may be a duplicate.":
    "它的名称与另一项操作几乎相同，可能是重复操作。",
  "No other approver is known who could approve this.": "目前没有其他已知的审批人可以批准。",
  "Nobody had to": "无需签字",
  "None given": "未填写",
  Now: "现在",
  Ran: "执行时间",
  Reason: "原因",
  Release: "释放",
  "Release its name": "释放其名称",
  "Release the name of {tool}?": "释放 {tool} 的名称？",
  "Signed by": "签字人",
  "The call that it reverses": "要撤销的调用",
  "The same action can then run again. First make sure that this one did not happen.":
    "释放后，同一操作可以再次执行。请先确认这一次并未发生。",
  "The same call, {names}, may or may not have happened.":
    "相同的调用 {names} 可能已经执行，也可能没有。",
  "There are too few people to approve this: it needs {who}.": "可以批准的人不够：需要 {who}。",
  "Undo {tool}, as {user} asks": "{user} 申请撤销 {tool}",
  "Waits for 1 more signature from {who}": "还需要 {who} 的 1 个签字",
  "Waits for 1 signature from {who}": "需要 {who} 的 1 个签字",
  "Waits for one of its signers to approve it again": "需要其中一位签字人再次批准",
  "Waits for {missing} more signatures from {who}": "还需要 {who} 的 {missing} 个签字",
  "Waits for {missing} signatures from {who}": "需要 {who} 的 {missing} 个签字",
  "What did you check? (optional)": "你核实了什么？（可选）",
  "Why? (optional)": "原因（可选）",
  "Withdraw the undo": "撤回撤销申请",
  "You have signed. You can still deny it while it waits.":
    "你已签字。在它等待期间，你仍然可以拒绝。",
  "Your signature is not needed. You can still deny it.": "不需要你签字，但你仍然可以拒绝。",
  "group {group}": "{group} 组",
  nobody: "无人",
  "one of ({names})": "（{names}）中的一位",
  "the requester": "发起人",
  "{a} and {b}": "{a} 和 {b}",
  "{count} from {who}": "{who} 的 {count} 人",
  "{quoted} could not be evaluated: {detail}.": "无法判断 {quoted}：{detail}。",
  "{released_by} released its name.": "{released_by} 已释放其名称。",
};
