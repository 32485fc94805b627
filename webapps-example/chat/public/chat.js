const byId = (/** @type {string} */ id) => /** @type {HTMLElement} */ (document.getElementById(id));
const input = /** @type {HTMLInputElement} */ (byId("text"));
const own = new URLSearchParams(location.search).get("name") ?? `Guest ${Math.ceil(Math.random() * 999)}`;

/**
 * Makes an element. Strings go in as text, never as markup.
 * @param {string} tag
 * @param {...(string | Node)} content
 */
function make(tag, ...content) {
  const element = document.createElement(tag);
  element.append(...content);
  return element;
}

function connect() {
  const url = new URL(`talk?name=${encodeURIComponent(own)}`, location.href);
  const socket = new WebSocket(url.href.replace(/^http/, "ws"));
  socket.onopen = () => {
    byId("lines").replaceChildren();
    byId("status").textContent = `You are ${own}`;
    byId("send").toggleAttribute("disabled", false);
  };
  socket.onmessage = (/** @type {MessageEvent<string>} */ { data }) => {
    /** @type {{name: string, text: string}} */
    const { name, text } = JSON.parse(data);
    const line = make("p", make("b", name), text);
    line.classList.toggle("own", name === own);
    byId("lines").append(line);
    line.scrollIntoView({ block: "nearest" });
  };
  socket.onclose = () => {
    byId("status").textContent = "Reconnecting…";
    byId("send").toggleAttribute("disabled", true);
    setTimeout(connect, 1000);
  };
  byId("say").onsubmit = (event) => {
    event.preventDefault();
    socket.send(input.value);
    input.value = "";
  };
}

connect();
new EventSource("present").addEventListener("present", (/** @type {MessageEvent<string>} */ { data }) => {
  /** @type {string[]} */
  const names = JSON.parse(data);
  byId("present").replaceChildren(...names.map((name) => make("li", name)));
});
