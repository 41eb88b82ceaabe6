/** Who the user is: the token, what it allows, and the name that others see. */

/** @import {Scope} from "../main.js" */
import { button, make, setText } from "../dom.js";
import { hasToken, storeToken } from "../hub/token.js";
import { field, hint, openDialog } from "./dialog.js";
import { reportUnlessOffline } from "../notices.js";

const NAME_KEY = "streamhub.name";

/** @param {Scope} scope */
export function mountAccess(scope) {
  const { hub } = scope;
  const sendName = async () => {
    const name = localStorage.getItem(NAME_KEY) ?? "";
    const { session } = hub.latest;
    setText(button("who"), `${name || session?.name}${session?.role === "view" ? " · view only" : ""}`);
    await hub.ask("setName", { name });
  };
  hub.on("session", () => sendName().catch(reportUnlessOffline));
  button("who").onclick = () => askForName(scope, sendName);

  const update = () => {
    for (const control of document.querySelectorAll("[data-control]"))
      control.toggleAttribute("disabled", !hub.mayControl);
    if (hub.status === "locked" && !document.querySelector("dialog.token[open]")) askForToken(scope);
  };
  hub.statusChanged.listen(update);
  update();
}

/**
 * @param {Scope} scope
 * @param {() => Promise<void>} sendName
 */
function askForName(scope, sendName) {
  const { input, label } = field("Name", { value: localStorage.getItem(NAME_KEY) ?? "", maxLength: 80 });
  const run = () => {
    localStorage.setItem(NAME_KEY, input.value.trim());
    return sendName();
  };
  const forget = make(
    "button",
    { type: "button", className: "danger", hidden: !hasToken() },
    "Forget my token",
  );
  forget.onclick = () => {
    storeToken("");
    location.reload();
  };
  const isViewer = scope.hub.latest.session?.role === "view";
  const help = isViewer
    ? "Your token may view and download. Changes need the control token."
    : "Others see it when you change the trigger or the recorder.";
  openDialog({ title: "You", content: [label, hint(help)], action: { name: "Save", run }, aside: forget });
}

/** @param {Scope} scope */
function askForToken(scope) {
  const { hub } = scope;
  const { input, label } = field("Token", { type: "password", required: true });
  const run = async () => {
    const text = input.value.trim();
    storeToken(new URLSearchParams(text.split("?")[1]).get("token") ?? text);
    await hub.connect();
    if (hub.status === "locked") throw new Error("The hub does not accept this token.");
  };
  const reason = hasToken() ? "The hub does not accept the token that this browser had. " : "";
  const content = [
    hint(`${reason}Paste a token, or one of the links that the hub printed when it started.`),
    label,
  ];
  const dialog = openDialog({
    title: "This hub needs a token",
    content,
    action: { name: "Connect", run },
    isRequired: true,
  });
  dialog.classList.add("token");
  dialog.addEventListener("close", () => hub.status === "locked" && askForToken(scope));
}
