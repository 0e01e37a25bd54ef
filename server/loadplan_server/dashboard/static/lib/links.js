// Addresses. All that a page shows is in the fragment, as #/SECTION/ID?QUERY, so any view can be shared.

export function place() {
  const [, path, query] = /^#?\/?([^?]*)\??(.*)$/s.exec(location.hash);
  const [section, id = ""] = path.split("/");
  // Unlike decodeURIComponent, this does not throw on a link that was cut short.
  const decoded = new URLSearchParams(`id=${id.replace(/[+&]/g, encodeURIComponent)}`).get("id");
  return { section: section || "runs", id: decoded, query: new URLSearchParams(query) };
}

export function link(section, id = "", query = {}) {
  const search = String(new URLSearchParams(Object.entries(query).filter(([, value]) => value)));
  return `#/${section}${id && `/${encodeURIComponent(id)}`}${search && `?${search}`}`;
}

/** Changes the address of the page that is shown, without adding to the browser's history. */
export function setQuery(changes, id = place().id) {
  const { section, query } = place();
  history.replaceState(null, "", link(section, id, { ...Object.fromEntries(query), ...changes }));
}
