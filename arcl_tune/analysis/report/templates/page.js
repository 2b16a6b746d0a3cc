// MLflow shows the page in a sandboxed frame, which follows no link, even within the page.
if (location.protocol === "blob:") {
  for (const link of document.querySelectorAll("a")) {
    const target = document.getElementById(link.hash.slice(1));
    link.removeAttribute("href");
    if (target) link.onclick = () => scrollTo(0, target.offsetTop);
    else link.hidden = true;
  }
}
// A printed page shows what is folded.
let folded = [];
onbeforeprint = () => {
  folded = document.querySelectorAll("details:not([open])");
  for (const each of folded) each.open = true;
};
onafterprint = () => {
  for (const each of folded) each.open = false;
};
