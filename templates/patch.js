// Updates the document in place. A retained node is never moved or recreated, so it keeps the keyboard focus. An element
// with an id corresponds to the element with the same id, and any other node to the node at the same position.
const isCorresponding = (node, nextNode) => node.nodeName === nextNode.nodeName && node.id === nextNode.id;

function patchAttributes(element, nextElement) {
  for (const name of element.getAttributeNames()) {
    // The user sets `open` on a <details> element, and `updateSections` sets `tabindex` on a section.
    if (!nextElement.hasAttribute(name) && !["open", "tabindex"].includes(name)) element.removeAttribute(name);
  }
  for (const { name, value } of nextElement.attributes) {
    if (element.getAttribute(name) !== value) element.setAttribute(name, value);
  }
}

// Makes the children of `parent` equal to those of `nextParent`, except for `pausedElements` and the elements whose
// content the script writes.
function patchChildren(parent, nextParent, pausedElements) {
  const unmatchedNodes = [...parent.childNodes];
  for (const nextNode of [...nextParent.childNodes]) {
    const candidates = nextNode.id ? unmatchedNodes : unmatchedNodes.slice(0, 1);
    const index = candidates.findIndex((node) => isCorresponding(node, nextNode));
    if (index === -1) {
      parent.insertBefore(nextNode, unmatchedNodes[0] ?? null);
      continue;
    }
    for (const obsoleteNode of unmatchedNodes.splice(0, index)) obsoleteNode.remove();
    const node = unmatchedNodes.shift();
    if (node.nodeType !== Node.ELEMENT_NODE) {
      if (node.nodeValue !== nextNode.nodeValue) node.nodeValue = nextNode.nodeValue;
    } else if (!node.hasAttribute("data-script-owned") && !pausedElements.includes(node)) {
      patchAttributes(node, nextNode);
      patchChildren(node, nextNode, pausedElements);
    }
  }
  for (const obsoleteNode of unmatchedNodes) obsoleteNode.remove();
}
