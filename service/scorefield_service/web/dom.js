// Building the page. Text only ever becomes text nodes, never markup.

/** element("p.hint", {title: "…"}, "text", child). The properties are optional, and empty children are skipped. */
export function element(selector, ...content) {
  const [tag, ...classes] = selector.split(".");
  const node = document.createElement(tag);
  node.classList.add(...classes);
  if (content[0]?.constructor === Object) Object.assign(node, content.shift());
  node.append(...content.flat().filter(Boolean));
  return node;
}

export const card = (title, ...content) => element("section.card", element("h3", title), ...content);

export function table(head, rows) {
  const row = (tag, cells) =>
    element(
      "tr",
      cells.map((cell) => element(tag, cell)),
    );
  const body = element(
    "tbody",
    rows.map((cells) => row("td", cells)),
  );
  return element("div.scrolls", element("table", element("thead", row("th", head)), body));
}

/** Leaves equal content alone, so that a refresh takes away no focus, selection or click. */
export function fill(parent, ...content) {
  const children = content.flat().filter(Boolean);
  const same =
    children.length === parent.children.length &&
    children.every((child, index) => child.isEqualNode(parent.children[index]));
  if (!same) parent.replaceChildren(...children);
}

export function say(node, message) {
  node.hidden = !message;
  node.textContent = message ?? "";
}
