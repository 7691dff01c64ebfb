// The shown branch of a conversation. It follows a growing reply unless the user scrolls up.

import { branchOf, versionsOf } from "./conversation.js";
import { byId } from "./dom.js";
import { QuestionView, ReplyView } from "./message_view.js";

const END_MARGIN = 40; // Pixels from the end that still count as being there.

const scroller = byId("scroller");
const views = [];

export function scrollToEnd() {
  scroller.scrollTop = scroller.scrollHeight;
}

function following(change) {
  const isAtEnd = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < END_MARGIN;
  change();
  if (isAtEnd) scrollToEnd();
}

// Views of the messages that stay are kept, with their open folds.
export function drawTranscript(conversation, reply, actions) {
  const branch = branchOf(conversation);
  following(() => {
    const changed = views.findIndex((view, index) => view.message !== branch[index]);
    if (changed >= 0) views.splice(changed).forEach((view) => view.node.remove());
    for (const message of branch.slice(views.length)) {
      const view = new (message.role === "user" ? QuestionView : ReplyView)(message, actions);
      byId("messages").append(view.node);
      views.push(view);
    }
    views.forEach((view) => view.draw(versionsOf(conversation, view.message), reply));
    byId("welcome").hidden = branch.length > 0;
  });
}

const viewOf = (message) => views.findLast((view) => view.message === message);

export function drawProgress(reply) {
  following(() => viewOf(reply.message)?.drawProgress(reply));
}

export function focusTools(message) {
  viewOf(message).node.querySelector(".tools button:enabled").focus();
}

export function editLastQuestion() {
  views.findLast((view) => view.message.role === "user")?.edit();
}
