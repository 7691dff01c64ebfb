// The list of conversations. `actions` has open(conversation) and remove(id).

import { titleOf } from "./conversation.js";
import { byId, download, element, iconButton } from "./dom.js";
import { conversations, unreadable } from "./store.js";

function row(id, record, label, actions) {
  const save = () => download(`apus-${id}.json`, JSON.stringify(record, null, 2));
  const remove = () => {
    if (confirm(`Delete “${label.textContent}”?`)) actions.remove(id);
  };
  const saveButton = iconButton("download", "Download", save);
  return element("li", {}, label, saveButton, iconButton("delete", "Delete", remove));
}

export function drawSidebar(current, actions) {
  const newestFirst = [...conversations.values()].sort((a, b) => b.updated - a.updated);
  const rows = newestFirst.map((conversation) => {
    const attributes = {
      class: "title",
      "aria-current": conversation.id === current.id,
      click: () => actions.open(conversation),
    };
    const label = element("button", attributes, titleOf(conversation));
    return row(conversation.id, conversation, label, actions);
  });
  for (const [id, { fault, record }] of unreadable) {
    const title = "It is kept as it is, and can be downloaded.";
    rows.push(row(id, record, element("span", { class: "title fault", title }, fault), actions));
  }
  byId("chats").replaceChildren(...rows);
}
