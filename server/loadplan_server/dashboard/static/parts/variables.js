// Form fields for variables. What is typed travels as text, and the server reads it by the declared type.

import { h } from "../lib/dom.js";
import { valueText } from "../lib/format.js";
import { field } from "./dialog.js";

function control(type, text, required) {
  if (type === "boolean") {
    const choices = required ? ["", "true", "false"] : ["true", "false"];
    return h(
      "select",
      { required },
      choices.map((value) => h("option", { selected: value === text }, value)),
    );
  }
  const attributes = { required, spellcheck: "false", autocomplete: "off", autocapitalize: "off" };
  if (type === "list" || type === "map" || /[\r\n]/.test(text)) {
    return h("textarea.mono", { ...attributes, rows: 2 }, text);
  }
  return h("input", { ...attributes, type: type === "date" ? "date" : "text", value: text });
}

/** A value of no known type: JSON stays as it is, and anything else is text. */
export function guessJson(text) {
  try {
    JSON.parse(text);
    return text;
  } catch {
    return JSON.stringify(text);
  }
}

/**
 * Fields for `{name, type, defaultJson, description}`, and a function that gives the JSON text of those
 * that were changed. One of unknown type stays a string if it was one, and is otherwise read as JSON.
 */
export function variableFields(variables) {
  const entries = variables.map(({ name, type, defaultJson, description }) => {
    const required = defaultJson === undefined;
    const input = control(type, required ? "" : valueText(defaultJson), required);
    const kind = [type, (type === "list" || type === "map") && "as JSON", required && "required"];
    const label = [h("span.mono", name), " ", h("span.muted", kind.filter(Boolean).join(", "))];
    const raw = !type && !defaultJson.startsWith('"');
    return { name, input, raw, initial: input.value, element: field(label, input, description) };
  });
  const json = ({ input: { value }, raw }) => (raw ? guessJson(value) : JSON.stringify(value));
  const changed = () => entries.filter(({ input, initial }) => input.value !== initial);
  return {
    fields: entries.map(({ element }) => element),
    values: () => Object.fromEntries(changed().map((entry) => [entry.name, json(entry)])),
  };
}
