export default {
  "Reloading the page removed {files}. Attach again to send.":
    "页面刷新后，附件 {files} 已被移除。如需发送，请重新添加。",
  "Reply to “{question}”": "回答“{question}”",
  "Send it as": "发送方式",
  "Something else": "说点别的",
  "The request was withdrawn. To ask again, send a new message.":
    "申请已撤回。如需重新申请，请发送新消息。",
  "You are signed out.": "您已退出登录。",
  "Signing out failed, so you are still signed in.": "退出失败，您仍处于登录状态。",
  "approved, and not started yet": "已批准，尚未开始",
  "approved, but then {words}": "曾获批准，但随后{words}",
  "blocked, so it did not run": "已拦截，未执行",
  "cancelled partway": "执行中途被取消",
  "cancelled, and changed nothing": "已取消，未做更改",
  "declined, so it did not run": "未获同意，未执行",
  "denied, so it did not run": "已拒绝，未执行",
  "done, and an undo is asked for": "已完成，正在申请撤销",
  "done, and later undone": "已完成，后被撤销",
  "done, and may have been undone": "已完成，撤销结果未知",
  "done, as edited": "已按修改完成",
  "expired unapproved, so it did not run": "逾期未获批准，未执行",
  "may have happened, and is being checked": "可能已执行，正在核实",
  "may or may not have happened": "无法确定是否已执行",
  "paused, and goes on when the pause ends": "已暂停，恢复后继续",
  "waiting for an answer": "等待回答",
  "waiting for approval": "等待审批",
  "waiting for confirmation": "等待确认",
  "withdrawn, so it did not run": "已撤回，未执行",
  "{name} could not be read. Choose it again.": "无法读取 {name}，请重新选择。",
  "{name} is not a PNG, JPEG, GIF, WebP or PDF file.":
    "{name} 不是 PNG、JPEG、GIF、WebP 或 PDF 文件。",
  "{name} is too large. A message takes {megabytes} MB in all.":
    "{name} 太大。每条消息的附件合计不能超过 {megabytes} MB。",
  "{name} was left out. A message takes {most} files.":
    "未添加 {name}。每条消息最多 {most} 个附件。",
};
