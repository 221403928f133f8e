// Building the page. Whatever comes from the daemon goes in as text, never as markup.

/**
 * @param {string} selector
 * @param {ParentNode} [within]
 * @returns {HTMLElement}
 */
export function find(selector, within = document) {
  const found = within.querySelector(selector);
  if (!found) {
    throw new Error(`the page has no ${selector}`);
  }
  return /** @type {HTMLElement} */ (found);
}

/**
 * Leaves unchanged text alone, so that a selection survives and a screen reader stays quiet.
 * @param {HTMLElement} target
 * @param {string} text
 * @param {string} [tone]
 */
export function show(target, text, tone) {
  if (target.textContent !== text) {
    target.textContent = text;
  }
  if (tone !== undefined) {
    target.dataset.tone = tone;
  }
}

/**
 * Replaces the children, unless they would read the same.
 * @param {Element} parent
 * @param {Element[]} children
 */
export function fill(parent, children) {
  const isSame = children.length === parent.children.length &&
    children.every((child, index) => child.isEqualNode(parent.children[index]));
  if (!isSame) {
    parent.replaceChildren(...children);
  }
}

/**
 * @param {string} tag
 * @param {...(Element | string)} children
 * @returns {HTMLElement}
 */
export function element(tag, ...children) {
  const made = document.createElement(tag);
  made.append(...children);
  return made;
}

/**
 * @param {string} tag
 * @param {Record<string, string | number>} attributes
 * @param {...(Element | string)} children
 * @returns {SVGElement}
 */
export function shape(tag, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  Object.entries(attributes).forEach(([name, value]) => made.setAttribute(name, String(value)));
  made.append(...children);
  return made;
}
