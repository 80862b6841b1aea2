export default {
  Question: "问题",
  "{tool} may or may not have happened.": "无法确定“{tool}”是否已执行。",
  "Run {tool} ({values})": "执行“{tool}”（{values}）",
  "Run {tool}": "执行“{tool}”",
  "That is too long. Shorten it, and send it again.": "内容过长。请缩短后重新发送。",
  "That is too large. Send fewer or smaller files.": "内容过大。请减少文件数量，或改用较小的文件。",
  "Things have changed since this was shown. Reload the page, and try again.":
    "页面内容已过时。请刷新后重试。",
  "Something in it is too long or not valid. Check what you typed.":
    "有内容过长或无效。请检查输入。",
  "You are not signed in. Reload the page to sign in.": "您尚未登录。请刷新页面后登录。",
  "You may not do this. Ask someone whose role allows it.":
    "您无权执行此操作。请交由有权限的人处理。",
  "There is no such assistant here. Choose another.": "这里没有这个助手。请另选一个。",
  "The request has already been decided, withdrawn or has expired.":
    "该请求已被处理、撤回或已过期，无需再处理。",
  "You have signed it already. It waits for someone else.": "您已签署过，正在等待其他人。",
  "The decision could not be processed, and changed nothing. Send it again.":
    "该决定未能处理，没有生效。请重新提交。",
  "This chat is still busy with an earlier message. Wait for that, or stop it.":
    "此对话仍在处理之前的消息。请等待，或先将其停止。",
  "The run has just ended. Send it again as a new message.":
    "这次运行刚刚结束。请作为新消息重新发送。",
  "This cannot be continued. Send a new message.": "无法继续。请发送新消息。",
  "It cannot be undone: it has not succeeded, is undone already, or has no way back. Check its timeline.":
    "无法撤销：该操作尚未成功、已被撤销，或不支持撤销。请查看它的时间线。",
  "Its name cannot be released: the call has acted, may yet act, or holds no name. Check its timeline.":
    "无法释放名称：该调用已经生效、仍可能生效，或没有占用名称。请查看它的时间线。",
  "Too many messages are unread. Wait for a reply.": "未读消息过多。请等待回复后再发送。",
  "You are sending too fast. Try again in a minute.": "发送过于频繁。请一分钟后再试。",
  "The message is empty. Say what you need.": "消息是空的。请写下您的需求。",
  "A file cannot be used. Attach a PNG, JPEG, GIF, WebP or PDF file.":
    "有文件无法使用。请添加 PNG、JPEG、GIF、WebP 或 PDF 文件。",
  "A date cannot be read, or the first is after the last. Write it as 2026-10-31, today or 7d.":
    "日期无法识别，或开始日期晚于结束日期。请写成 2026-10-31、10月31日、今天或 7天。",
  "The answer is empty, or the decision is too long. Check what you typed.":
    "回答为空，或提交的内容过长。请检查输入。",
  "It cannot be approved in advance on these terms. Change them, or approve only this call.":
    "无法按这些条件预先授权。请修改条件，或只批准本次调用。",
  "The edit does not fit the tool. Check each value, and send it again.":
    "修改后的参数不符合工具的要求。请逐项检查后重新提交。",
  "The tool's check refused the edit. Change it, or approve or deny the call as it is.":
    "修改未通过工具的检查。请重新修改，或按原样批准或拒绝。",
  "The edit is blocked by “{names}”. Change it, or decide the call as it is.":
    "修改被规则“{names}”拦截。请重新修改，或按原样批准或拒绝。",
  "The edit would repeat another action. Change it, or decide the call as it is.":
    "修改后会与另一项操作重复。请重新修改，或按原样批准或拒绝。",
  "Nobody could approve the edited call. Change it, or decide the call as it is.":
    "修改后的调用无人能够批准。请重新修改，或按原样批准或拒绝。",
  "You could not approve the edited call. Change it, or decide the call as it is.":
    "您无权批准修改后的调用。请重新修改，或按原样批准或拒绝。",
  "An edit needs a second signature, and nobody else could give one. Approve the call as it is, or deny it and say what to change.":
    "修改需要另一人签署，但没有其他人能签。请按原样批准，或拒绝并说明要改什么。",
  "Who may decide it could not be looked up. Try again later.":
    "暂时无法查到谁有权决定。请稍后再试。",
  "Details, as written": "查看原文",
  "The value of {names} does not fit the tool. Change it, and send it again.":
    "{names} 的值不符合工具的要求。请修改后重新提交。",
  "It gave no clear result, and may even be under way. ":
    "它没有给出明确的结果，甚至可能仍在执行。",
  "{quoted} could not be evaluated for this call.": "无法对这次调用判断{quoted}。",
  "And {detail} more.": "另有 {detail} 项。",
  "No such name is held now.": "目前已没有调用占用相近的名称。",
  "Take care before you approve this.": "批准前请仔细核对。",
  "Undo {key}": "撤销 {key}",
  "Take care": "请留意",
  "That name": "该名称",
  "{name} belongs to call {key}, which is waiting for a person.":
    "{name} 属于调用 {key}，该调用正在等待人工处理。",
  "{name} belongs to call {key}, which is running.": "{name} 属于调用 {key}，该调用正在执行。",
  "{name} belongs to call {key}, which is done.": "{name} 属于调用 {key}，该调用已完成。",
  "{name} belongs to call {key}, which may or may not have happened.":
    "{name} 属于调用 {key}，无法确定该调用是否已执行。",
  "This was cancelled, along with its request. To ask again, send a new message.":
    "本次处理及其申请已取消。如需重新申请，请发送新消息。",
};
