import { fill, h, setTitle } from "../lib/dom.js";
import { signIn } from "../lib/session.js";
import { problem } from "../parts/blocks.js";
import { field } from "../parts/dialog.js";

export function signInPage({ root, why, onSignedIn }) {
  setTitle("Sign in");
  const token = h("input.mono", { type: "password", required: true, autocomplete: "current-password" });
  const trouble = h("div");
  fill(trouble, why && problem({ message: why }));
  async function onsubmit(event) {
    event.preventDefault();
    try {
      await signIn({ token: token.value.trim() });
      onSignedIn();
    } catch (error) {
      fill(trouble, problem(error));
    }
  }
  root.append(
    h(
      "form.card.sign-in",
      { onsubmit },
      h("h1", "Sign in"),
      h(
        "p.muted",
        "Run ",
        h("code", "loadplan dashboard"),
        " to open this page signed in, or paste a token.",
      ),
      field("Token", token, ["An admin makes one with ", h("code", "loadplan token create"), "."]),
      trouble,
      h("button.primary", "Sign in"),
    ),
  );
  token.focus();
}
