// Finding out who this is: by a token, a login provider or the site around the page.

import { get, token } from "./api.js";
import { h, render } from "./dom.js";
import { brand, button, form, notice } from "./parts.js";
import { refusal } from "./refusals.js";
import { app } from "./state.js";
import { t } from "./words.js";

const show = (...content) => render(document.body, h("main.lone", content));

/** A fragment is never sent to a server. It leaves the address bar at once, all the same. */
export function takeTokenFromLink() {
  const given = new URLSearchParams(location.hash.slice(1)).get("token");
  if (given === null) return false;
  token.set(encodeURIComponent(given.trim()));
  history.replaceState(null, "", location.pathname + location.search);
  return true;
}

/** Resolves to the person, and what signs them out unless only the site around this page can. */
export async function signIn() {
  for (;;) {
    let method;
    try {
      ({ method } = await (await fetch("login")).json());
      if (method === "token" && !token.get()) await askForToken();
      return { me: await get("me"), signOut: (method !== "site" || token.get()) && signOut };
    } catch (error) {
      if (error.status === 401) {
        token.clear();
        await (method === "token"
          ? askForToken(t("That token is unknown or revoked."))
          : askToSignIn(method));
      } else {
        show(
          notice(
            "warn",
            error.status ? refusal(error) : t("The service is out of reach. Try again shortly."),
          ),
        );
        await pause();
      }
    }
  }
}

/** Resolves only if the person is still signed in, as they are until the gateway drops its cookie. */
async function signOut() {
  if (!token.get() && (await statusOf("logout", "POST")) !== 204) return;
  sessionStorage.clear();
  app.draw = () => {};
  show(notice("plain", t("You are signed out.")));
  while ((await statusOf("login")) !== 200) await pause();
  location.reload();
  await new Promise(() => {});
}

const statusOf = (url, method = "GET") =>
  fetch(url, { method, signal: AbortSignal.timeout(10_000) }).then(
    ({ status }) => status,
    () => 0,
  );

const pause = () => new Promise((resolve) => setTimeout(resolve, 2000));

function askForToken(problem = "") {
  return new Promise((resolve) => {
    const submit = ({ elements }) =>
      resolve(token.set(encodeURIComponent(elements[0].value.trim())));
    show(
      form(
        ".login",
        submit,
        h("h1", brand()),
        h(
          "label",
          t("Token"),
          h("input", { type: "password", required: true, autocomplete: "off" }),
        ),
        problem && notice("bad", problem),
        h("button.button.primary", t("Sign in")),
        h("p", t("Whoever runs this service makes one with "), h("code", "signoff token NAME")),
      ),
    );
    document.querySelector("input").focus();
  });
}

function askToSignIn(method) {
  const failed = location.hash === "#login=failed";
  const next = encodeURIComponent(location.search + (failed ? "" : location.hash));
  return new Promise((resolve) => {
    const way =
      method === "provider"
        ? [
            failed && notice("bad", t("Signing in didn't work. The gateway's log says why.")),
            h("a.button.primary", { href: `login/start?next=${next}` }, t("Sign in")),
          ]
        : [
            h("p", t("Sign in to this site, then come back to this page.")),
            button(".primary", resolve, t("Try again")),
          ];
    show(h(".login", h("h1", brand()), way));
  });
}
