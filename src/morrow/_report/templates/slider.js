for (const figure of document.querySelectorAll(".map")) {
  const slider = figure.querySelector("input");
  const times = JSON.parse(slider.dataset.times);
  slider.addEventListener("input", () => {
    figure.querySelector("output").textContent = times[slider.value];
    slider.setAttribute("aria-valuetext", times[slider.value]);
    for (const map of figure.querySelectorAll("svg")) {
      const { width, height } = map.viewBox.baseVal;
      map.setAttribute("viewBox", `0 ${slider.value * height} ${width} ${height}`);
    }
  });
}
