export default {
  "Items: {items}. Scroll to read them all.": "共 {items} 项，滚动可查看全部。",
  "Lines: {lines}, characters: {characters}. Scroll to read them all.":
    "共 {lines} 行、{characters} 个字符，滚动可查看全部。",
  " (no line break)": "（末尾无换行）",
  "Lines removed: {removed}, added: {added}": "删除 {removed} 行，新增 {added} 行",
  "Each code such as {code} stands for one character.": "形如 {code} 的每个代码代表一个字符。",
  "It reads:": "实际内容：",
  "The user has written since it was asked. Open it to read that.":
    "请求发出后用户又发来了消息，请打开查看。",
  "It is too long to read here. Open it to decide.": "内容太长，无法在此读完，请打开后再决定。",
  "Left out: {number}": "已排除 {number} 项",
  "has written since": "有新消息",
};
