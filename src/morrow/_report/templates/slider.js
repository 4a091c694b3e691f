for (const film of document.querySelectorAll(".film")) {
  const slider = film.querySelector("input");
  const times = JSON.parse(slider.dataset.times);
  slider.addEventListener("input", () => {
    film.querySelector("output").textContent = times[slider.value];
    slider.setAttribute("aria-valuetext", times[slider.value]);
    for (const map of film.querySelectorAll("svg")) {
      const { width, height } = map.viewBox.baseVal;
      map.setAttribute("viewBox", `0 ${slider.value * height} ${width} ${height}`);
    }
  });
}
