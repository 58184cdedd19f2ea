// A cart and pole that asks a server for each push: node examples/cart_pole.mjs [URL] [EPISODES]
const [url = "http://127.0.0.1:8000", episodes = Infinity] = process.argv.slice(2);

async function ask(request) {
  const options = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(request) };
  for (;;) {
    const response = await fetch(`${url}/act`, options).catch(() => null);
    if (response?.ok) return (await response.json()).action;
    if (response && response.status < 500) throw new Error((await response.json()).error);
    await new Promise((wake) => setTimeout(wake, 500)); // Sending it again is safe, since it has a step.
  }
}

for (let played = 0; played < episodes; played++) {
  const episode = `${process.pid} ${Math.random()}`;
  let [x, speed, angle, spin] = [0, 0, 0, 0].map(() => (Math.random() - 0.5) / 10);
  for (let step = 0; ; step++) {
    const terminated = Math.abs(x) > 2.4 || Math.abs(angle) > 0.2095, truncated = step === 500;
    const observation = [x, speed, angle, spin], reward = step ? 1 : 0;
    const action = await ask({ episode, step, observation, reward, terminated, truncated });
    if (terminated || truncated) {
      console.log(step);
      break;
    }
    const sin = Math.sin(angle), cos = Math.cos(angle), push = ((action ? 10 : -10) + 0.05 * spin ** 2 * sin) / 1.1;
    const turn = (9.8 * sin - cos * push) / (2 / 3 - (0.05 * cos ** 2) / 1.1);
    [x, angle] = [x + 0.02 * speed, angle + 0.02 * spin];
    [speed, spin] = [speed + 0.02 * (push - (0.05 * turn * cos) / 1.1), spin + 0.02 * turn];
  }
}
