import { download, make, span } from "../dom.js";
import { authorised } from "../hub/token.js";

/**
 * A download link to a file on the hub. The token is added only on a click, so a copied link has none.
 * @param {"recordings" | "captures"} folder
 * @param {string} name
 * @param {string} size
 */
export function fileLink(folder, name, size = "") {
  const path = `${folder}/${name.split("/").map(encodeURIComponent).join("/")}`;
  const link = make(
    "a",
    { className: "file", href: path, download: name },
    span("", name),
    span("hint", size),
  );
  link.onclick = (event) => {
    event.preventDefault();
    download(name, authorised(path));
  };
  return link;
}
