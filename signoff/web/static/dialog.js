// Asking before something that cannot be taken back.

import { h, render } from "./dom.js";
import { button } from "./parts.js";
import { t } from "./words.js";

/**
 * Resolves to whether the person agreed. The focus starts on the way out.
 * Only what `goesAhead` is green: most of these stop something, or take it back.
 */
export function confirmed(question, details, yes, no = t("Cancel"), { goesAhead = false } = {}) {
  const dialog = document.body.appendChild(document.createElement("dialog"));
  dialog.ariaLabel = question;
  render(
    dialog,
    h("h2", question),
    details,
    h(
      ".actions",
      button("", () => dialog.close(), { autofocus: true }, no),
      button(goesAhead ? ".primary" : ".primary.danger", () => dialog.close("yes"), yes),
    ),
  );
  dialog.showModal();
  dialog.scrollTop = 0;
  return new Promise((resolve) => {
    dialog.onclose = () => {
      dialog.remove();
      resolve(dialog.returnValue === "yes");
    };
  });
}
