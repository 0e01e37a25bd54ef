// Not a module: it must run before the first paint, or a chosen dark theme would begin with a white flash.
document.documentElement.style.colorScheme = localStorage.getItem("loadplan.theme") ?? "";
