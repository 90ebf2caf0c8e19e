const search = document.getElementById("search");

function narrow() {
  const words = search.value.toLowerCase().split(/\s+/);
  for (const list of document.querySelectorAll(".problems")) {
    let found = 0;
    for (const problem of list.querySelectorAll("details")) {
      const text = problem.textContent.toLowerCase();
      problem.hidden = !words.every((word) => text.includes(word));
      found += !problem.hidden;
    }
    const choice = document.querySelector(`input[aria-controls="${list.id}"]`);
    const count = choice.parentElement.querySelector("b");
    count.textContent = search.value.trim() ? found : count.dataset.all;
    list.querySelector(".none").hidden = found > 0;
    list.hidden = !choice.checked;
  }
}

if (search) {
  const filters = search.closest(".filters");
  filters.hidden = false;
  filters.addEventListener("input", narrow);
  narrow();
}
